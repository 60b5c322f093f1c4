MOTO_VERSION := 5.1.22
MOTO_PREFIX ?= .cache/moto-$(MOTO_VERSION)
VPC_LIMITS_MODULE := github.com/aws/amazon-vpc-resource-controller-k8s@v1.8.1

.PHONY: ec2data
ec2data: ## Regenerate the embedded EC2 instance types and estimated prices (needs micromamba)
	test -d $(MOTO_PREFIX) || micromamba create -y -q -p $(abspath $(MOTO_PREFIX)) --override-channels -c conda-forge moto=$(MOTO_VERSION) flask flask-cors
	go mod download $(VPC_LIMITS_MODULE)
	go run ./tools/catalog -o pkg/internal/ec2data/data.json.gz \
		-moto "$$(find $(MOTO_PREFIX)/lib -type d -path '*/site-packages/moto/ec2/resources')" \
		-limits "$$(go env GOMODCACHE)/$(VPC_LIMITS_MODULE)/pkg/aws/vpc/limits.go"
