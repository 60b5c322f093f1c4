.PHONY: demo trial chaos

demo: build ## Watch berth launch and remove nodes for real pods, in a sandbox on this machine
	@$(GO) run ./tools/demo -bin bin -f examples/demo.yaml

trial: ## Run FILE in a sandbox with steering on and off, and compare the fleet with the plan (see docs/sandbox.md)
	@test -n "$(FILE)" || { echo "usage: make trial FILE=manifest.yaml [CATALOG=catalog.json] [STEERING=true] [TRIALFLAGS=...]"; exit 2; }
	@for steering in $(or $(STEERING),true false); do \
		$(GO) test ./test -v -count=1 -timeout=1h -run '^TestTrial$$' -trial='$(abspath $(FILE))' -catalog='$(abspath $(CATALOG))' \
			-steering=$$steering $(TRIALFLAGS) || exit; \
	done

chaos: ## Kill berth and the API server and fail AWS for LENGTH (30m), while workloads change in a sandbox
	$(GO) test ./test -v -count=1 -timeout=0 -run '^TestChaos$$' -chaos=$(or $(LENGTH),30m) -chaos-seed=$(or $(SEED),1)
