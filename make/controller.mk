.PHONY: generate-metrics launch-delay

generate: generate-metrics

generate-metrics:
	$(GO) test ./pkg/internal/metrics -run TestReferenceIsCurrent -update

launch-delay: ## Measure the time from the close of a batch to CreateFleet, in the sandbox
	$(GO) test ./test -count 1 -v -run TestLaunchDelay -launches 20
