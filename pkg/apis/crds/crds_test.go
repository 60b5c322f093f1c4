package crds_test

import (
	"testing"

	"github.com/berth-autoscaler/berth/pkg/apis/crds"
	"github.com/berth-autoscaler/berth/pkg/internal/sandbox/controlplane"
)

func TestInstall(t *testing.T) {
	controlplane.ForTest(t, controlplane.Options{CRDs: crds.All()})
}
