GOLANGCI_LINT_VERSION := 2.12.2
LINT_PREFIX := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/berth/golangci-lint-$(GOLANGCI_LINT_VERSION)
GOLANGCI_LINT := $(LINT_PREFIX)/bin/golangci-lint

.PHONY: lint check-generated

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint, which is installed in your cache on first use
	$(GO) vet ./...
	"$(GOLANGCI_LINT)" run --allow-serial-runners ./...

# Only the program is asked of conda-forge, so that it uses your Go.
$(GOLANGCI_LINT):
	@echo "Installing golangci-lint $(GOLANGCI_LINT_VERSION) in $(LINT_PREFIX)."
	@rm -rf "$(LINT_PREFIX)"
	@if command -v micromamba >/dev/null && micromamba create -q -y -p "$(LINT_PREFIX)" --no-deps \
			--override-channels -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION); then :; else \
		echo "Building it from source instead, which takes a few minutes."; \
		GOBIN="$(LINT_PREFIX)/bin" $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION); \
	fi

check-generated: ## Fail if `make generate` changes any file
	@sums() { git ls-files -z --cached --others --exclude-standard | xargs -0 cksum 2>/dev/null; }; \
	before=$$(mktemp) && trap 'rm -f "$$before"' EXIT && { sums >"$$before"; test -s "$$before"; } && \
	$(MAKE) --no-print-directory generate && \
	if ! sums | diff "$$before" -; then echo "Those files were out of date. They have been rewritten: commit them."; exit 1; fi
