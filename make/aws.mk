.PHONY: test-moto catalog-agreement test-aws-calls

test-moto: need-moto ## Run the provider's contract suite against moto on loopback (needs micromamba)
	MOTO_SERVER=$(abspath $(MOTO_PREFIX))/bin/moto_server AWS_EC2_METADATA_DISABLED=true \
		$(GO) test -tags moto -count 1 -v -run Moto ./pkg/internal/aws/provider

catalog-agreement: ## Compare the embedded sizes and attach limits with those of CATALOG=FILE
	$(GO) run ./cmd/berth catalog --embedded | $(GO) run ./tools/agreement /dev/stdin $(CATALOG)

test-aws-calls: ## Count the AWS calls of 500 launches, and of an idle cluster over six minutes
	$(GO) test -count 1 -v -timeout 20m ./test -run 'ManyClaimsAreLaunched|IdleClusterMakesFewAWSCalls' -claims 500 -idle 6m
