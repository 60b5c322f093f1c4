.PHONY: bench

bench: bench-disruption ## Benchmark the solver and consolidation
	go test ./pkg/internal/core/solver -run '^$$' -bench . -benchtime=5x
