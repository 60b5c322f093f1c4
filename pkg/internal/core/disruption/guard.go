package disruption

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
)

// Guard applies the table to the nodes of a snapshot.
type Guard struct {
	snap   *snapshot.Snapshot
	paused bool
	pdbs   func() eviction.Budgets
	// successors is asked only for the causes that a PodDisruptionBudget stops.
	successors *Successors
	// patient passes over a PodDisruptionBudget that is only used up for now.
	patient bool
	// unbound holds the PVCs that wait for a volume, by the node that they have selected.
	unbound map[string][]*corev1.PersistentVolumeClaim
}

// longestJob is how long a pod that runs to completion keeps a drifted node.
const longestJob = 24 * time.Hour

// NewGuard returns a Guard. But for the reasons of moves, it is safe for concurrent use.
func NewGuard(snap *snapshot.Snapshot) *Guard {
	unbound := map[string][]*corev1.PersistentVolumeClaim{}
	for _, pvc := range snap.PVCs {
		if pvc.Spec.VolumeName == "" && pvc.DeletionTimestamp == nil {
			node := pvc.Annotations[volumehelper.AnnSelectedNode]
			unbound[node] = append(unbound[node], pvc)
		}
	}
	successors := NewSuccessors(&snap.Input, snap.Workloads)
	return &Guard{snap: snap, paused: Paused(snap), pdbs: successors.pdbs, successors: successors, unbound: unbound}
}

// Keeps says what keeps a node from going for a reason.
func (g *Guard) Keeps(n *snapshot.Node, reason Reason) Verdict {
	return g.first(n, reason, pause, localData, nodeAnnotation, volumeArriving, podAnnotation, lostWork, runningJob,
		podBudget, anyWorkload)
}

// Loss says what would be lost for good with a node that has been deleted for a reason, and must not be.
func (g *Guard) Loss(n *snapshot.Node, reason Reason) Verdict {
	return g.first(n, reason, localData, lostWork)
}

func (g *Guard) first(n *snapshot.Node, reason Reason, asked ...protection) Verdict {
	row := reason.effects()
	for _, p := range asked {
		if row[p].keeps(n) {
			if verdict := g.check(n, p); verdict.keeps() {
				return verdict
			}
		}
	}
	return Verdict{}
}

// AwaitsComeback reports whether a node that goes for that reason stays for pods that do not come back.
func AwaitsComeback(n *snapshot.Node, reason Reason) bool {
	return reason.effects()[noComeback].keeps(n)
}

// keeps reports whether a protection with this effect would keep the node.
func (e effect) keeps(n *snapshot.Node) bool {
	switch e {
	case ifBusy:
		return n.HasWorkload()
	case graceWaits, graceGoes:
		return !hasGracePeriod(n)
	default:
		return e == stays
	}
}

func (g *Guard) has(n *snapshot.Node, p protection) bool { return g.check(n, p).keeps() }

func (g *Guard) check(n *snapshot.Node, p protection) Verdict {
	switch {
	case p == pause && (g.paused || poolSays(n, marks.PauseDisruption)):
		return because(KeptPaused, "disruption is paused")
	case p == pause && g.snap.ImpairedZones[n.Zone] != "":
		return because(KeptZoneImpaired, "nothing is disrupted in %s: %s", n.Zone, g.snap.ImpairedZones[n.Zone])
	case p == localData && !nodeSays(n, marks.ReleaseLocalVolumes) && !poolSays(n, marks.ReleaseLocalVolumes):
		return g.localData(n)
	case p == nodeAnnotation && nodeSays(n, v1.AnnotationDoNotDisrupt):
		return because(KeptDoNotDisrupt, "it has the annotation %s", v1.AnnotationDoNotDisrupt)
	case p == volumeArriving && len(n.BindingPVCs) > 0:
		return because(KeptClaimBinding, "claim %s is being bound there", n.BindingPVCs[0])
	case p == volumeArriving && len(n.Attaching) > 0:
		return because(KeptVolumeAttaching, "volume %s is attaching", n.Attaching[0])
	case p >= podAnnotation:
		for _, pod := range n.Pods() {
			if verdict := g.checkPod(pod, p); verdict.keeps() {
				return verdict
			}
		}
	}
	return Verdict{}
}

func (g *Guard) checkPod(pod *snapshot.Pod, p protection) Verdict {
	switch {
	case p == podAnnotation && eviction.Protected(pod.Object, g.snap.Now):
		return because(KeptDoNotDisrupt, "pod %s has the annotation %s", pod.Name, v1.AnnotationDoNotDisrupt)
	case p == lostWork && !pod.Daemon:
		if why := eviction.LostWork(pod.Object); why != "" && !poolSays(pod.Node, marks.ConsolidateAnyPod) {
			return because(KeptWorkWouldBeLost, "pod %s %s; the annotation %s=true on it, or %s=true on the pool, "+
				"lets it go", pod.Name, why, eviction.SafeToEvict, marks.ConsolidateAnyPod)
		}
	case p == runningJob && eviction.RunsToCompletion(pod.Object) && g.checkPod(pod, lostWork).keeps():
		if g.snap.Now.Sub(pod.Object.CreationTimestamp.Time) < longestJob {
			return because(KeptWindingDown, "pod %s runs to completion", pod.Name)
		}
	// A workload's pod that tolerates the taint is never evicted, and ends with its node all the same.
	case p == podBudget && len(g.pdbs()) > 0 && (!pod.Daemon || eviction.Drainable(pod.Object)):
		if refusal, passing := g.pdbs().Refusal(pod.Object); refusal != "" && (!passing || !g.patient) &&
			!g.successors.MeetsBudget(pod.Object) {
			return because(KeptPodBudget, "pod %s cannot be evicted: %s", pod.Name, refusal)
		}
	case p == anyWorkload && !pod.Daemon:
		return because(KeptPodsPlanned, "pod %s runs there", pod.Name)
	}
	return Verdict{}
}

func (g *Guard) localData(n *snapshot.Node) Verdict {
	const remedy = "; the annotation " + marks.ReleaseLocalVolumes + "=true on the node or its pool lets it go"
	if names := n.LocalVolumes[:min(3, len(n.LocalVolumes))]; len(names) > 0 {
		return because(KeptLocalVolume, "it holds the local volume %s"+remedy, strings.Join(names, ", "))
	}
	for _, pvc := range g.unbound[n.Name] {
		if g.makesLocalVolume(n, pvc) {
			return because(KeptClaimBinding, "a volume that could be local is being made there for claim %s/%s"+remedy,
				pvc.Namespace, pvc.Name)
		}
	}
	return Verdict{}
}

// makesLocalVolume is false of a node that cannot make one: it is not ready, or has started without the driver. It is
// also false of a generic ephemeral volume, which ends with its pod anyway.
func (g *Guard) makesLocalVolume(n *snapshot.Node, pvc *corev1.PersistentVolumeClaim) bool {
	var provisioner string
	for _, class := range g.snap.StorageClasses {
		if class.Name == volumehelper.GetPersistentVolumeClaimClass(pvc) {
			provisioner = class.Provisioner
		}
	}
	hasDriver := func(c *storagev1.CSINode) bool {
		return c.Name == n.Name &&
			slices.ContainsFunc(c.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == provisioner })
	}
	owner := metav1.GetControllerOfNoCopy(pvc)
	return !volume.NeverLocal(provisioner) && (owner == nil || owner.Kind != "Pod") && n.Object != nil &&
		eviction.NodeReady(n.Object) && (n.Initialized || slices.ContainsFunc(g.snap.CSINodes, hasDriver))
}

func hasGracePeriod(n *snapshot.Node) bool {
	if n.NodeClaim == nil {
		return false
	}
	_, limited := n.NodeClaim.Spec.TerminationGracePeriod.Get()
	return limited
}

// TooManyFail reports whether more than a fifth of a pool's nodes fail, rounded up. The fault then lies elsewhere.
func TooManyFail(failing, nodes int) bool { return failing > count("20%", nodes) }
