package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/bitset"
	"github.com/berth-autoscaler/berth/pkg/internal/core/offerings"
	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/resources"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// mostDearer is how many of the types that lost on price alone are shown.
const mostDearer = 2

// contest judges other offerings for the pods of one node.
type contest struct {
	snap     *snapshot.Snapshot
	template *snapshot.NodeTemplate
	node     *NodeSummary
	need     resources.Vector
	rules    []rule
	// overhead is what DaemonSet pods take on the pool's first offering. It stands in for those that the pool does not
	// allow.
	overhead resources.Vector
	// headroom is true if the node was planned with room for more pods.
	headroom bool
}

// rule is a cause that spares only some offerings.
type rule struct {
	cause  string
	spares bitset.Set
}

// entry is the best that one instance type can do.
type entry struct {
	offer int
	// passed counts the rules that it meets, in their order. The first is to be large enough.
	passed int
	// group is the cause without the type's own figures.
	group, cause string
}

// compare fills in the pods and the runners-up. The template may be nil.
func (r *NodeReport) compare(
	snap *snapshot.Snapshot, template *snapshot.NodeTemplate, pods []*snapshot.Pod, headroom bool, versus []string,
) error {
	c := &contest{snap: snap, template: template, node: &r.NodeSummary, need: needOf(pods), headroom: headroom}
	r.Pods = lo.Map(pods, func(pod *snapshot.Pod, _ int) string { return pod.Name })
	r.Workloads, r.Needs = snapshot.Workloads(pods, 5), needs(snap.Space, c.need)
	if template == nil || r.PricePerHour == 0 || len(pods) == 0 && len(versus) == 0 {
		return nil
	}
	c.overhead = template.Size(template.Allowed.First()).Base
	c.addRules(pods)
	entries := lo.FilterMap(template.Types, func(t offerings.Type, _ int) (entry, bool) { return c.enter(&t) })
	slices.SortFunc(entries, func(a, b entry) int { return a.offer - b.offer })
	r.RunnersUp = c.runnersUp(entries)
	for _, name := range versus {
		rival, err := c.rival(entries, name)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(r.RunnersUp, func(other RunnerUp) bool {
			return other.InstanceType == rival.InstanceType
		}) {
			r.RunnersUp = append(r.RunnersUp, rival)
		}
	}
	slices.SortStableFunc(r.RunnersUp, func(a, b RunnerUp) int { return cmp.Compare(a.PricePerHour, b.PricePerHour) })
	return nil
}

func needOf(pods []*snapshot.Pod) (need resources.Vector) {
	shared := map[snapshot.SharedVolume]bool{}
	for _, pod := range pods {
		if pod.Shape == nil {
			need.Add(pod.Requests, 1)
			continue
		}
		need.Add(pod.Shape.Requests, 1)
		for _, volume := range pod.Shape.Shared {
			shared[volume] = true
		}
	}
	for volume := range shared {
		need.Bump(volume.Dim, 1)
	}
	return need
}

func (c *contest) addRules(pods []*snapshot.Pod) {
	template := c.template
	add := func(spares bitset.Set, cause string) { c.rules = append(c.rules, rule{cause, spares}) }
	for _, r := range template.Pool.Object.Spec.Template.Spec.Requirements {
		add(template.Match(template.All, requirements.Selector{{r}}),
			"the pool requires "+requirements.Term{r}.String())
	}
	add(template.All.Without(template.Tiny), "it is too small for the DaemonSets of EKS, and the pool does not name it")
	add(template.Allowed, "the pool's labels or DaemonSets rule it out")
	shaped := lo.Filter(pods, func(pod *snapshot.Pod, _ int) bool { return pod.Shape != nil })
	for _, pod := range lo.UniqBy(shaped, func(pod *snapshot.Pod) *snapshot.NodeConstraints {
		return pod.Shape.Constraints
	}) {
		for _, selector := range pod.Shape.Hard.Constraints.Selectors {
			add(template.Match(template.All, selector), "pod "+pod.Name+" selects "+selector.String())
		}
		for _, constraint := range pod.Volumes.Reach {
			add(template.Match(template.All, constraint.Selector), constraint.Subject()+" needs "+constraint.String())
		}
	}
	add(template.Available, "it is unavailable for now")
	if own := template.Type(c.node.InstanceType); own == nil || len(own.Offers) == 0 ||
		!template.Exotic.Has(own.Offers[0]) {
		add(template.All.Without(template.Exotic), "metal and accelerated types are only for pods that no other holds")
	}
}

// enter finds the type's offering that gets furthest, among those bought in the same way as the node.
func (c *contest) enter(t *offerings.Type) (best entry, found bool) {
	for _, offer := range t.Offers {
		if c.template.Offers[offer].CapacityType != cmp.Or(c.node.CapacityType, v1.CapacityTypeOnDemand) {
			continue
		}
		if e := c.judge(offer); !found || e.passed > best.passed {
			best, found = e, true
		}
	}
	return best, found
}

func (c *contest) judge(offer int) entry {
	size := c.template.Size(offer)
	if !c.template.Allowed.Has(offer) {
		size = snapshot.NewSize(size.Total, c.overhead)
	}
	if dim := size.Lacks(nil, c.need); dim >= 0 {
		name, room := c.snap.Space.Name(dim), max(0, size.Limit(dim, c.need)-size.Base.At(dim))
		return entry{
			offer, 0, string(name), fmt.Sprintf("too small: it has %s for pods that need %s",
				resources.Phrase(name, room), resources.Format(name, c.need.At(dim))),
		}
	}
	for i, r := range c.rules {
		if !r.spares.Has(offer) {
			return entry{offer, i + 1, r.cause, r.cause}
		}
	}
	if cause := c.onCredits(offer); cause != "" {
		return entry{offer, len(c.rules) + 1, "credits", cause}
	}
	return entry{offer, len(c.rules) + 1, "", c.onPrice(c.template.Offers[offer])}
}

// onCredits words what the CPU that the pods ask for would bring on another, burstable type, if anything.
func (c *contest) onCredits(offer int) string {
	t, credits := c.template.Offers[offer].Type, c.template.Credits(offer, c.need.At(resources.CPU))
	switch {
	case c.template.Offers[offer].Penalty > 0:
		return "it has lately been interrupted, and counts as dearer for now"
	case credits == 0 || t.Name == c.node.InstanceType:
		return ""
	case t.Burst.Throttled:
		return fmt.Sprintf("it would be throttled to %dm of CPU, less than its pods ask for", t.Burst.Baseline)
	}
	return fmt.Sprintf("the CPU that its pods ask for would add $%.4f an hour in surplus credits",
		credits/snapshot.CreditMargin)
}

// onPrice words the fate of an offering that suits the pods.
func (c *contest) onPrice(offer offerings.Offer) string {
	switch {
	case offer.Type.Name == c.node.InstanceType:
		return "it is the node's own type"
	case offer.Price > c.node.PricePerHour:
		return fmt.Sprintf("it costs %.1f%% more", 100*(offer.Price/c.node.PricePerHour-1))
	case offer.Price == c.node.PricePerHour:
		return "it costs the same; of such types the newest generation is planned"
	case offer.CapacityType == v1.CapacityTypeSpot &&
		(c.node.Progress == PlannedProgress || c.node.PricePerHour <= offer.Price*solver.SpotCeiling):
		return "it would do, but a spot launch chooses among many types, for spare capacity as well as price"
	case c.headroom:
		return "it would do, but the node was planned with room for more pods, as its pool kept growing"
	case c.node.Progress == PlannedProgress:
		return "it is large enough, but a preference, spread, limit or minValues rules it out"
	}
	return "it would do for the pods that the node has now; see whether the node stays, below"
}

// runnersUp shows one type for each cause that ruled cheaper ones out, and the next that lost on price.
func (c *contest) runnersUp(entries []entry) (all []RunnerUp) {
	groups, dearer := map[string][]entry{}, 0
	for _, e := range entries {
		offer, suits := c.template.Offers[e.offer], e.passed > len(c.rules)
		switch {
		case offer.Type.Name == c.node.InstanceType:
		case offer.Price >= c.node.PricePerHour:
			if suits && dearer < mostDearer {
				all, dearer = append(all, c.runnerUp(e)), dearer+1
			}
			// one that is both too small and not allowed was never in the running
		case e.passed > 0 || c.template.Allowed.Has(e.offer):
			groups[e.group] = append(groups[e.group], e)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		group := groups[name]
		shown := c.runnerUp(group[0])
		if group[0].passed == 0 {
			shown = c.runnerUp(group[len(group)-1]) // the dearest is likely the nearest miss
		}
		shown.Others = len(group) - 1
		all = append(all, shown)
	}
	return all
}

// rival is the cheapest of a family's types that is large enough, or else its dearest.
func (c *contest) rival(entries []entry, name string) (RunnerUp, error) {
	var known []string
	family := lo.Filter(entries, func(e entry, _ int) bool {
		own := c.template.Offers[e.offer].Type.Name
		prefix, _, _ := strings.Cut(own, ".")
		known = append(known, own, prefix)
		return own == name || prefix == name
	})
	if len(family) == 0 {
		return RunnerUp{}, &NotFoundError{
			cmp.Or(c.node.CapacityType, v1.CapacityTypeOnDemand) + " instance type or family", name, known,
		}
	}
	return c.runnerUp(lo.FindOrElse(family, family[len(family)-1], func(e entry) bool { return e.passed > 0 })), nil
}

func (c *contest) runnerUp(e entry) RunnerUp {
	offer := c.template.Offers[e.offer]
	return RunnerUp{
		InstanceType: offer.Type.Name, CapacityType: offer.CapacityType, PricePerHour: offer.Price, Cause: e.cause,
	}
}
