package differential

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/fixture/random"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
)

// tally counts what a comparison has covered.
type tally map[string]int

// compare returns the first point on which the scheduler disagrees with a plan. The scheduler learns of changes
// through watches, which lag, so a disagreement counts only if it stands when the scheduler is given time.
func (o *oracle) compare(seed uint64, c *random.Cluster, result *solver.Result) (covered tally, err error) {
	for _, o.pause = range []time.Duration{0, 20 * time.Millisecond, 300 * time.Millisecond} {
		k := comparison{oracle: o, Cluster: c.Clone(), covered: tally{}}
		placements := k.Request(result)
		k.LaunchAll(seed)
		k.Settle()
		if err = k.place(placements); err == nil {
			err = k.refuse(result.Unplaced)
		}
		if o.clear(); err == nil {
			return k.covered, nil
		}
	}
	return nil, err
}

type comparison struct {
	*oracle
	*random.Cluster
	covered tally
}

// place binds each pod to its planned node once the scheduler accepts it there, in the order that the plan promises.
func (k *comparison) place(placements []random.Placement) error {
	for _, p := range placements {
		pod := k.Pod(p.Pod)
		if nodes, message := k.ask(k.Cluster, pod); !slices.Contains(nodes, p.Node) {
			return fmt.Errorf("the scheduler refuses %s on %s, and accepts it on %v: %s", p.Pod, p.Node, nodes, message)
		}
		if why := k.CannotAttach(pod, k.Node(p.Node)); why != "" {
			return fmt.Errorf("%s would hang on %s: %s", p.Pod, p.Node, why)
		}
		k.Bind(pod, p.Node)
		k.covered["accepted"]++
	}
	return nil
}

// refuse asks about the unplaced pods, beside the plan's nodes and each kind of node that could be launched.
func (k *comparison) refuse(unplaced []solver.Unplaced) error {
	var kinds []random.Kind
	for _, pool := range k.NodePools {
		if !exemptPool(pool) {
			kinds = append(kinds, k.Kinds(pool)...)
		}
	}
	unplaced = slices.DeleteFunc(slices.Clone(unplaced), func(u solver.Unplaced) bool { return exemptPod(u) })
	// A node changes what the scheduler counts on all others, so some pods must meet each kind alone.
	var apart, together []solver.Unplaced
	for _, u := range unplaced {
		if k.covered["refused: "+string(u.Reason)]++; k.countsNodes(u.Pod.Object) {
			apart = append(apart, u)
		} else {
			together = append(together, u)
		}
	}
	if err := k.refuseBeside(unplaced); err != nil {
		return err
	}
	if err := k.refuseBeside(together, kinds...); err != nil {
		return err
	}
	k.check(k.mirror.show(k.t.Context(), k.Cluster))
	for _, kind := range kinds {
		if err := k.refuseBeside(k.unlike(apart), kind); err != nil {
			return err
		}
	}
	return nil
}

// countsNodes reports whether nodes that hold only DaemonSet pods can change the answer for a pod on another node.
func (k *comparison) countsNodes(pod *corev1.Pod) bool {
	hard := func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.DoNotSchedule }
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, hard) || random.MindsDaemons(pod)
}

// unlike drops the pods that have no volumes and follow one of their own workload: the answer would be the same.
func (k *comparison) unlike(pods []solver.Unplaced) []solver.Unplaced {
	return slices.CompactFunc(slices.Clone(pods), func(a, b solver.Unplaced) bool {
		return a.Pod.Workload() == b.Pod.Workload() && a.Pod.Object.Spec.Volumes == nil && b.Pod.Object.Spec.Volumes == nil
	})
}

// refuseBeside asks about the cluster's own nodes, or, if there are kinds, about a new node of each.
func (k *comparison) refuseBeside(unplaced []solver.Unplaced, kinds ...random.Kind) error {
	c := k.Clone()
	for _, kind := range kinds {
		c.NodeClaims = append(c.NodeClaims, kind.Claim)
		c.Launch(kind.Claim.Name, kind.Machine)
		c.Start(kind.Claim.Name)
	}
	for _, u := range unplaced {
		pod := c.Pod(u.Pod.Name)
		nodes, _ := k.ask(c, pod)
		for _, name := range nodes {
			if len(kinds) > 0 && k.Node(name) != nil {
				continue
			}
			why := exemptNode(c, pod, c.Node(name))
			if why == "" {
				return fmt.Errorf("the scheduler accepts %s on %s, and berth said %s: %s", u.Pod.Name, name, u.Reason, u.Message)
			}
			k.covered["exempt: "+why]++
		}
	}
	return nil
}
