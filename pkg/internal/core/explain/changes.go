package explain

import (
	"slices"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// mostPools is how many pools, of those that came nearest, are looked at for a change.
const mostPools = 3

// changesFor lists what might remove the first obstacle in an unplaced pod's way, the likeliest first.
func changesFor(t *trial) []change {
	changes := t.volumeChanges()
	switch t.unplaced.Reason {
	case plan.SchedulingGated:
		changes = append(changes, t.removeGates())
	case plan.HostPortConflict:
		changes = append(changes, t.removeHostPorts()...)
	case plan.Topology:
		changes = append(changes, slices.Concat(t.addDomains(), t.softenRules())...)
	case plan.LimitExceeded:
		changes = append(changes, t.raiseLimits()...)
	case plan.VolumeNodeGone, plan.VolumeNodeFull, plan.ClaimInUse, plan.LaunchBackoff, plan.RequestIncomplete:
		return changes // no pool has a say
	}
	if t.pod.Shape != nil {
		changes = append(changes, t.funnelChanges()...)
	}
	return lo.UniqBy(changes, func(c change) string { return c.text })
}

func (t *trial) funnelChanges() (changes []change) {
	if len(t.snap.Pools) == 0 {
		return []change{t.addPool()}
	}
	funnels, widest := nearestFirst(t.snap, t.pod), t.widestFunnels()
	var later []change
	for _, f := range funnels[:min(mostPools, len(funnels))] {
		switch last := f.Last(); {
		case !last.Left.Empty():
			changes = append(changes, t.lowerMinValues(&f)...)
		case f.Menu == nil:
			changes = append(changes, slices.Concat(t.widen(widest[f.Pool.Name]), dropMinValues(f.Pool))...)
		case last.Stage == solver.StageTaints:
			changes = append(changes, t.tolerate(f.Pool.Name, last.Taint))
		default:
			changes = append(changes, t.widen(widest[f.Pool.Name])...)
			later = append(later, t.yieldAt(&f)...)
		}
	}
	return append(changes, later...)
}

// yieldAt returns the changes to the constraint that took a funnel's last offerings, and to the selectors before it.
func (t *trial) yieldAt(f *solver.Funnel) (changes []change) {
	for _, step := range slices.Backward(f.Steps) {
		if step.Stage == solver.StageSelector {
			changes = append(changes, t.removeSelector(step.Selector))
		}
	}
	switch last := f.Last(); last.Stage {
	case solver.StageSelector:
		return append(t.labelPool(f.Pool, last.Selector), changes...)
	case solver.StageResource:
		return append(changes, t.lowerRequest(last.Resource, last.Room)...)
	case solver.StageVolume:
		return append(changes, t.moveVolume(f)...)
	}
	return changes
}

var advice = map[plan.Reason]string{
	plan.ClaimNotFound:        "create the claim in the pod's namespace, or correct its name in the pod",
	plan.ClaimNotBound:        "read the claim's events: it must bind before any node can help",
	plan.ClaimDeleting:        "delete the pods that use the claim so that it can go, then create it again",
	plan.ClaimInUse:           "stop the pod that holds the volume, or give this one a volume of its own",
	plan.VolumeNotFound:       "create a PersistentVolume that matches the claim",
	plan.StorageClassNotFound: "create the StorageClass, or create the claim again with one that exists",
	plan.VolumeZoneConflict:   "let the pod and a NodePool use the volume's zone, or restore the volume in another from a snapshot",
	plan.VolumeNodeGone:       "bring the node back; or, if its data can be lost, delete the claim and the pod",
	plan.VolumeNodeFull:       "make room on the node that has the volume, or give the pod a volume of its own",
	plan.AttachLimit:          "allow instance types with more attachment slots, or mount fewer volumes",
	plan.StorageCapacity:      "add storage to the class where a NodePool can launch, or ask for less",
	plan.NoNodePool:           "mend the NodePool that the message names, or add one whose labels and taints suit the pod",
	plan.NoInstanceType:       "ask for less or allow other types; for a resource that no type lists, declare it in a NodeOverlay",
	plan.Topology:             "add domains to a NodePool, or make the rule a preference",
	plan.HostPortConflict:     "use another host port, or none",
	plan.LimitExceeded:        "raise the NodePool's limits, or remove other pods",
	plan.SchedulingGated:      "have whatever added the scheduling gate remove it",
	plan.OtherScheduler:       "read that scheduler's events; berth launches nodes only for the schedulers that it is not told to ignore",
	plan.MinValues:            "lower the NodePool's minValues, allow more types, or set --min-values-policy=BestEffort",
	plan.CapacityUnavailable:  "wait, as berth tries again by itself; allowing more types, zones or capacity types makes this rarer",
	plan.DynamicResources:     "keep nodes with the device running in a static NodePool, or request the device as an extended resource",
	plan.Preempting:           "wait for the pods that the scheduler is evicting to end",
	plan.LaunchBackoff:        "compare the scheduler's message with the node that was launched; berth tries again by itself",
	plan.RequestIncomplete:    "explain the pod that the message names, or ask for fewer pods in the ProvisioningRequest",
	plan.InvalidPod:           "correct the selector or request that the message names",
}

// Advice is what usually helps a pod that is unplaced for this reason. It is empty for a reason that does not exist.
func Advice(reason plan.Reason) string { return advice[reason] }
