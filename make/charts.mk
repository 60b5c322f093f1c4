.PHONY: generate-chart
generate: generate-chart

generate-chart: generate-api
	$(GO) tool controller-gen rbac:roleName=berth paths=./pkg/... output:rbac:dir=charts/berth/files
	rm -f charts/berth-crd/files/*.yaml
	cp pkg/apis/crds/*.yaml charts/berth-crd/files/
	$(GO) run ./tools/values -reference docs/reference/values.md charts/berth charts/berth-crd
