.PHONY: generate-reference generate-metrics

generate: generate-reference generate-metrics

generate-reference: generate-api build
	$(GO) run ./tools/reference -berth bin/berth -out docs/reference

generate-metrics:
	$(GO) test ./pkg/internal/metrics -run TestReferenceIsCurrent -update
