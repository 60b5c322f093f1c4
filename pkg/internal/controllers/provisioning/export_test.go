package provisioning

import (
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// PanicOn gives the solver a fault that one pod sets off.
func (p *Provisioner) PanicOn(pod string) {
	p.solver = func(snap *snapshot.Snapshot) *solver.Result {
		for _, pending := range snap.Pending {
			if pending.Object.Name == pod {
				panic("index out of range")
			}
		}
		return solver.Solve(snap)
	}
}
