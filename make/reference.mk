.PHONY: generate-reference

generate: generate-reference

generate-reference: generate-api build
	$(GO) run ./tools/reference -berth bin/berth -out docs/reference
