.PHONY: fuzz

FUZZTIME ?= 1m

fuzz: ## Fuzz each parser of user input for FUZZTIME (1m)
	$(GO) test -run '^$$' -fuzz FuzzRead -fuzztime $(FUZZTIME) ./pkg/internal/document
	$(GO) test -run '^$$' -fuzz FuzzSettle -fuzztime $(FUZZTIME) ./pkg/internal/manifest
	$(GO) test -run '^$$' -fuzz FuzzRead -fuzztime $(FUZZTIME) ./pkg/catalog
