package solver

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/offerings"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// Funnel follows one pod's constraints through one pool's offerings, as far as the first that leaves none.
type Funnel struct {
	Pool *snapshot.Pool
	// Menu is nil if the pool launches nothing for pods.
	Menu  *snapshot.Menu
	Steps []Step
}

// Stage says which kind of constraint a step applies. Later stages are nearer misses.
type Stage int

// The stages, in the order in which they are applied.
const (
	StagePool Stage = iota
	StageTaints
	StageSelector
	StageVolume
	StageResource
	StageDaemons
	StageAvailability
	StageLaunch
)

// Step is one constraint and the offerings that are left after it.
type Step struct {
	Stage Stage
	Left  bitset.Set
	// After is the constraint, and From where it comes from.
	After, From string
	// Refusal is set on a step that leaves nothing.
	Refusal volume.Refusal

	// One of these says exactly what was applied, by stage.
	Taint    *corev1.Taint
	Selector requirements.Selector
	Volume   *volume.Constraint
	Resource corev1.ResourceName
	// Largest is the type that came nearest, on a resource's step that leaves nothing, and Room is what it has.
	Largest *offerings.Type
	Room    int64
}

// Last returns the funnel's last step.
func (f *Funnel) Last() *Step { return &f.Steps[len(f.Steps)-1] }

// Funnels returns a funnel for each pool, for a pod that has a shape. Preferences and other pods play no part.
func Funnels(snap *snapshot.Snapshot, pod *snapshot.Pod) []Funnel {
	var funnels []Funnel
	for _, pool := range snap.Pools {
		best := Funnel{Pool: pool}
		if problem := pool.Problem; problem != "" || pool.Static {
			if problem == "" {
				problem = "it is static, and does not grow for pods"
			}
			best.add(Step{Stage: StagePool, After: problem, From: "the pool"}, plan.NoNodePool, "NodePool "+pool.Name, func() string { return problem })
			funnels = append(funnels, best)
			continue
		}
		for _, menu := range pool.Menus {
			f := Funnel{Pool: pool, Menu: menu}
			if f.follow(snap, pod); best.Menu == nil || f.Depth() > best.Depth() {
				best = f
			}
		}
		funnels = append(funnels, best)
	}
	return funnels
}

// Depth orders funnels by how near they came.
func (f *Funnel) Depth() int {
	stage := f.Last().Stage
	if !f.Last().Left.Empty() {
		stage = StageLaunch + 1
	}
	return int(stage)<<16 + len(f.Steps)
}

// add appends a step, and reports whether anything is left. The message is worded only if not.
func (f *Funnel) add(step Step, reason plan.Reason, subject string, message func() string) bool {
	open := !step.Left.Empty()
	if !open {
		step.Refusal = volume.Refusal{Reason: reason, Subject: subject, Message: "NodePool " + f.Pool.Name + ": " + message()}
	}
	f.Steps = append(f.Steps, step)
	return open
}

func (f *Funnel) follow(snap *snapshot.Snapshot, pod *snapshot.Pod) {
	shape, menu := pod.Shape.Hard, f.Menu
	f.Steps = []Step{{Stage: StagePool, Left: menu.Allowed, After: requirements.Term(f.Pool.Object.Spec.Template.Spec.Requirements).String(), From: "the pool's requirements"}}
	if taint := requirements.Untolerated(menu.Taints, shape.Where.Tolerations, false); taint != nil {
		f.add(Step{Stage: StageTaints, After: "taint " + taint.ToString(), From: "the pool's taints", Taint: taint},
			plan.NoNodePool, "NodePool "+f.Pool.Name, func() string { return "taint " + taint.ToString() + " is not tolerated" })
		return
	}
	if !f.followSelectors(pod) || !f.followVolumes(pod) || !f.followResources(snap.Space, shape.Bulk) {
		return
	}
	for _, site := range menu.Sites() {
		if c := site.Repels(&shape.Rules); c != nil && site.Offers.Meets(f.Last().Left) {
			step := Step{Stage: StageDaemons, Left: f.Last().Left.Without(site.Offers), After: c.Subject, From: "a DaemonSet's pod"}
			if last := f.Last(); last.Stage == StageDaemons && last.After == step.After {
				f.Steps = f.Steps[:len(f.Steps)-1] // one conflict is one step, however many sites it rules out
			}
			if !f.add(step, c.Reason, c.Subject, func() string { return "a DaemonSet's pod on every new node conflicts with the " + c.Subject }) {
				return
			}
		}
	}
	if left := f.Last().Left; !left.Within(menu.Available) {
		f.add(Step{Stage: StageAvailability, Left: left.And(menu.Available), After: "available", From: "recent launches"},
			plan.CapacityUnavailable, "NodePool "+f.Pool.Name, func() string {
				offer := menu.Offers[left.First()]
				return fmt.Sprintf("every offering that holds it is unavailable for now (%s %s in %s: %s)",
					offer.CapacityType, offer.Type.Name, offer.Zone, cmp.Or(offer.Unavailable, "the reservation is used up"))
			})
	}
}

func (f *Funnel) followSelectors(pod *snapshot.Pod) bool {
	for i, whole := range pod.Shape.Hard.Where.Selectors {
		from := "the pod's node affinity"
		if i == 0 && len(pod.Object.Spec.NodeSelector) > 0 {
			from = "the pod's nodeSelector"
		}
		parts := []requirements.Selector{whole}
		if len(whole) == 1 {
			parts = nil
			for at := range whole[0] {
				parts = append(parts, requirements.Selector{whole[0][at : at+1]})
			}
		}
		for _, selector := range parts {
			reason := plan.NoNodePool
			if len(selector) == 1 && isAboutType(selector[0][0].Key) && f.Menu.Match(f.Menu.All, selector).Empty() {
				reason = plan.NoInstanceType
			}
			step := Step{Stage: StageSelector, Left: f.Menu.Match(f.Last().Left, selector), After: selector.String(), From: from, Selector: selector}
			if !f.add(step, reason, "Pod "+pod.Name, func() string { return "none of its nodes would meet " + step.After + ", from " + from }) {
				return false
			}
		}
	}
	return true
}

func isAboutType(key string) bool {
	return key == corev1.LabelInstanceTypeStable || strings.HasPrefix(key, awsv1.Group+"/instance-")
}

func (f *Funnel) followVolumes(pod *snapshot.Pod) bool {
	for i := range pod.Volumes.Reach {
		c := &pod.Volumes.Reach[i]
		from := c.Kind + " " + c.Name
		if c.Claim.Name != "" {
			from = "claim " + c.Claim.Name + " (" + from + ")"
		}
		step := Step{Stage: StageVolume, Left: f.Menu.Match(f.Last().Left, c.Selector), After: c.String(), From: from, Volume: c}
		message := func() string {
			switch {
			case c.Reason == plan.StorageCapacity:
				return "no zone that it can launch in reports enough free storage for " + from
			case f.Menu.Match(f.Menu.Allowed, c.Selector).Empty():
				return from + " needs " + step.After + ", which the pool does not offer"
			}
			return from + " needs " + step.After + ", which conflicts with " + f.narrowers()
		}
		if !f.add(step, c.Reason, c.Subject(), message) {
			return false
		}
	}
	return true
}

// narrowers names the pod's earlier constraints that removed offerings.
func (f *Funnel) narrowers() string {
	var parts []string
	for i, step := range f.Steps[1:] {
		if step.Left.Len() < f.Steps[i].Left.Len() {
			parts = append(parts, step.After+" from "+step.From)
		}
	}
	return strings.Join(parts, " and ")
}

func (f *Funnel) followResources(space *resources.Space, need resources.Vector) bool {
	// Attachments come last, so that they are blamed only if all else fits.
	dims := make([]int, 0, len(need))
	for _, attachments := range []bool{false, true} {
		for dim, amount := range need {
			if _, is := space.Driver(dim); amount > 0 && dim != resources.Addresses && is == attachments {
				dims = append(dims, dim)
			}
		}
	}
	for _, dim := range dims {
		name, before := space.Name(dim), f.Last().Left
		room := func(offer int) int64 { return f.Menu.Size(offer).Limit(dim, need) - f.Menu.Size(offer).Base.At(dim) }
		left := before.Filter(func(offer int) bool { return room(offer) >= need[dim] })
		if dim == resources.Pods && left.Len() == before.Len() {
			continue
		}
		reason, from := plan.NoInstanceType, "the pod's requests"
		if !space.IsNodeResource(dim) {
			reason, from = plan.AttachLimit, "the pod's volumes"
		}
		step := Step{Stage: StageResource, Left: left, After: fmt.Sprintf("%s >= %s", name, resources.Format(name, need[dim])), From: from, Resource: name}
		if left.Empty() {
			largest := slices.MaxFunc(slices.Collect(before.All()), func(a, b int) int { return cmp.Compare(room(a), room(b)) })
			step.Largest, step.Room = f.Menu.Offers[largest].Type, room(largest)
		}
		message := func() string {
			needs := "the pod needs " + resources.Phrase(name, need[dim])
			if step.Room <= 0 {
				return needs + ", and no allowed type has any to spare"
			}
			return fmt.Sprintf("%s, and the largest allowed type, %s, has %s", needs, step.Largest.Name, resources.Format(name, step.Room))
		}
		if !f.add(step, reason, string(name), message) {
			return false
		}
	}
	return true
}
