.PHONY: simulate

simulate: ## Run the controllers under faults for SEEDS (2000) seeds, from seed FIRST; TRACE=true prints all that happens
	$(GO) test -C pkg/internal/simulation -count 1 -timeout 6h -run TestInvariantsHoldUnderFaults \
		-first $(or $(FIRST),0) -seeds $(or $(SEEDS),2000) -story=$(or $(TRACE),false)
