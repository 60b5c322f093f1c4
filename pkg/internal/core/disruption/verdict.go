package disruption

import (
	"fmt"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// Verdict says why a node stays. The zero value says that nothing keeps it.
type Verdict struct {
	Reason  string
	Message string
}

// Why nodes stay. JSON and metrics carry these words, so none is ever renamed.
const (
	KeptPaused           = "Paused"
	KeptZoneImpaired     = "ZoneImpaired"
	KeptStarting         = "Starting"
	KeptPodsPlanned      = "PodsPlanned"
	KeptClaimBinding     = "ClaimBinding"
	KeptVolumeAttaching  = "VolumeAttaching"
	KeptLocalVolume      = "LocalVolume"
	KeptDoNotDisrupt     = "DoNotDisrupt"
	KeptWorkWouldBeLost  = "WorkWouldBeLost"
	KeptWindingDown      = "WindingDown"
	KeptPodBudget        = "PodDisruptionBudget"
	KeptBuffer           = "CapacityBuffer"
	KeptBudget           = "Budget"
	KeptPolicy           = "Policy"
	KeptConsolidateAfter = "ConsolidateAfter"
	KeptAdopted          = "Adopted"
	KeptBackoff          = "Backoff"
	KeptPodsDoNotFit     = "PodsDoNotFit"
	KeptNoSaving         = "NoSaving"
	KeptCommitted        = "Committed"
	KeptSmallSaving      = "SmallSaving"
	KeptNotPriced        = "NotPriced"
	KeptSpotToSpot       = "SpotToSpot"
	KeptLater            = "LaterRound"
	KeptRepairBlocked    = "RepairBlocked"
)

func because(reason, format string, args ...any) Verdict {
	return Verdict{reason, fmt.Sprintf(format, args...)}
}

func (v Verdict) keeps() bool { return v.Reason != "" }

func doNotFit(result *solver.Result) Verdict {
	stuck := result.Unplaced[0]
	return because(KeptPodsDoNotFit, "pod %s would have nowhere to go: %s", stuck.Pod.Name, stuck.Message)
}

// Paused reports whether all disruption is switched off.
func Paused(snap *snapshot.Snapshot) bool {
	for _, namespace := range snap.Namespaces {
		if namespace.Name == metav1.NamespaceSystem {
			return namespace.Annotations[marks.PauseDisruption] == "true"
		}
	}
	return false
}

func poolSays(n *snapshot.Node, annotation string) bool {
	return n.Pool != nil && n.Pool.Object.Annotations[annotation] == "true"
}

func nodeSays(n *snapshot.Node, annotation string) bool {
	if n.Object != nil {
		return n.Object.Annotations[annotation] == "true"
	}
	return n.NodeClaim.Annotations[annotation] == "true"
}

// obstacle says what keeps a node from any move for that reason, whatever the budgets and wherever its pods would go.
func (p *pass) obstacle(n *snapshot.Node, reason Reason) Verdict {
	switch {
	case n.Object == nil || !n.Initialized:
		return because(KeptStarting, "it has not finished starting")
	case marks.Closed(n.Object):
		return because(KeptStarting, "it is waiting for the pods planned for it")
	case n.NodeClaim != nil && p.replacements.Has(n.NodeClaim.Name):
		return because(KeptStarting, "it replaces a node that is on its way out")
	}
	if pod, found := lo.Find(n.Pods(), (*snapshot.Pod).Detached); found {
		return because(KeptSuccessors, "pod %s waits for its successor", pod.Name)
	}
	if verdict := p.guard.Keeps(n, reason); verdict.keeps() {
		return verdict
	}
	if verdict := p.comebacks.obstacle(n, reason); verdict.keeps() {
		return verdict
	}
	if p.session.Gained(n) {
		return because(KeptPodsPlanned, "pods are planned for it")
	}
	if why, resting := p.memory.Resting[n.Name]; resting {
		return because(KeptBackoff, "its last move was given up: %s", why)
	}
	return Verdict{}
}

// protected keeps a node that is due, if the table says so, and reports whether it did. One with data is overdue.
func (p *pass) protected(n *snapshot.Node, reason Reason) bool {
	verdict := p.guard.Keeps(n, reason)
	if verdict.keeps() {
		p.keep(n, verdict)
	}
	if p.guard.has(n, localData) {
		p.round.Overdue = append(p.round.Overdue, Due{n, reason, verdict.Message})
	}
	return verdict.keeps()
}
