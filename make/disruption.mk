.PHONY: scale-down bench-disruption

scale-down: ## Run FILE's workloads in a sandbox, scale them to 40%, and judge cost and evictions (minutes)
	@test -n "$(FILE)" || { echo "usage: make scale-down FILE=manifests" >&2; exit 2; }
	go test ./test -count=1 -v -timeout=90m -run '^TestScaleDownOfAFile$$' -scale-down=$(abspath $(FILE))

bench-disruption: ## Time one round of consolidation over 100 and 1,000 nodes
	go test ./pkg/internal/core/disruption -run '^$$' -bench . -benchtime=3x -benchmem
