.PHONY: bench bench-state

bench: bench-disruption bench-state ## Benchmark the solver, consolidation and the largest cluster
	go test ./pkg/internal/core/solver -run '^$$' -bench . -benchtime=5x

bench-state: ## Time a batch, and weigh the process, with 500 and with 5,000 full nodes
	for nodes in 500 5000; do $(GO) test ./pkg/internal/state -run '^$$' -bench "FullCluster/^$$nodes$$" -benchtime=30x || exit; done
