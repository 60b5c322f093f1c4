package solver_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/testrig/fixture"
)

func small(name string) fixture.PodBuilder { return pod(name, "cpu=100m", "memory=100Mi") }

func oneZonePool() fixture.PoolBuilder { return pool("p", zone+" In zone-a") }

func TestSpread(t *testing.T) {
	twoZones := pool("p", zone+" In zone-a zone-b")
	threeDomains := func(c *corev1.TopologySpreadConstraint) { c.MinDomains = new(int32(3)) }
	db := func(n string) []any {
		return given(small("db-"+n).App("db").Spread(zone).Mounts(n), claim(n, "gp3").BoundIn("zone-a"))
	}
	unbound := func(n string) []any {
		return given(small("db-"+n).App("db").Spread(zone).Mounts(n), claim(n, "static"),
			fixture.Volume(n, "static", zone+" In zone-a"))
	}
	checkOutcomes(t, map[string]outcome{
		"over every zone that a pool reaches": {
			given(pool("p"), small("a").Spread(zone).Times(3)),
			then("+ p c.2 zone-a: a", "+ p c.2 zone-b: a", "+ p c.2 zone-c: a")},
		"running pods count": {
			given(twoZones, node("n", "c.8", "zone-a"), small("x").App("a").On("n"), small("a").Spread(zone).Times(3)),
			then("~ n: a", "+ p c.2 zone-b: a a")},
		"too few domains allow one each": {
			given(twoZones, small("a").Spread(zone, threeDomains).Times(3)),
			then("+ p c.2 zone-a: a", "+ p c.2 zone-b: a", "! a: Topology")},
		"a full node makes a domain that no pool reaches": {
			given(oneZonePool(), node("n", "c.2", "zone-c"), pod("x", "cpu=1900m").On("n"),
				small("a").Spread(zone).Times(2)), then("+ p c.2 zone-a: a", "! a: Topology")},
		"over nodes": {
			given(oneZonePool(), small("a").Spread(hostname).Times(2)), then("+ p c.2 zone-a: a", "+ p c.2 zone-a: a"),
		},
		"a zone without nodes is no domain": {
			given(pool("p"), db("0"), db("1"), db("2")), then("+ p c.2 zone-a: db db db"),
		},
		"and is not opened if that would strand pods": {
			given(pool("p"), db("0"), db("1"), db("2"), small("web").Spread(zone).Times(2)),
			then("+ p c.2 zone-a: db db db web web")},
		"also if their volumes are not bound yet": {
			given(pool("p"), class("static").By("kubernetes.io/no-provisioner"), unbound("0"), unbound("1"),
				unbound("2"), small("web").Spread(zone).Times(2)),
			then("+ p c.2 zone-a: db db db web web")},
		"a lone replica joins a node that is bought anyway": {
			given(pool("p"), small("a").Spread(zone), small("b").Selects(zone+"=zone-c")), then("+ p c.2 zone-c: a b")},
	})
}

func TestAffinity(t *testing.T) {
	elsewhere := func(p *corev1.Pod) { p.Namespace = "other" }
	everywhere := func(p *corev1.Pod) {
		terms := p.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		terms[0].NamespaceSelector = &metav1.LabelSelector{}
	}
	n := node("n", "c.8", "zone-a")
	checkOutcomes(t, map[string]outcome{
		"anti-affinity within a batch": {
			given(oneZonePool(), small("a").Apart("a", hostname).Times(2)),
			then("+ p c.2 zone-a: a", "+ p c.2 zone-a: a"),
		},
		"more replicas than zones": {
			given(pool("p", zone+" NotIn zone-c"), small("a").Apart("a", zone).Times(3)),
			then("+ p c.2 zone-a: a", "+ p c.2 zone-b: a", "! a: Topology")},
		"a running pod's anti-affinity": {
			given(pool("p"), n, small("x").Apart("a", zone).On("n"), small("a")), then("+ p c.2 zone-b: a"),
		},
		"stops at its namespace": {
			given(pool("p"), n, small("x").Apart("a", zone).On("n").With(elsewhere), small("a")), then("~ n: a"),
		},
		"unless it selects others": {
			given(pool("p"), n, small("x").Apart("a", zone).On("n").With(elsewhere).With(everywhere), small("a")),
			then("+ p c.2 zone-b: a")},
		"followers size their leader's node": {
			given(pool("p"), small("leader"), pod("f", "cpu=3").Near("leader", hostname).Times(2)),
			then("+ p c.8 zone-a: f f leader")},
		"a leader does not take room that its followers lack": {
			given(oneZonePool(), node("n", "c.2", "zone-a"), small("leader"),
				pod("f", "cpu=3").Near("leader", hostname)), then("+ p c.4 zone-a: f leader")},
		"the first pod picks a zone that suits the rest": {
			given(pool("p"), pod("big").App("s").Near("s", zone),
				small("tied").App("s").Near("s", zone).Selects(zone+"=zone-c")), then("+ p c.2 zone-c: s s")},
		"affinity to a DaemonSet's pod to come": {
			given(pool("p"), small("agent").Selects(family+"=m").DaemonSet(), small("a").Near("agent", hostname)),
			then("+ p m.2 zone-a: a")},
		"affinity to nothing": {given(pool("p"), small("a").Near("ghost", zone)), then("! a: Topology")},
	})
}

func TestHostPorts(t *testing.T) {
	checkOutcomes(t, map[string]outcome{
		"one port, one node each": {
			given(oneZonePool(), small("a").HostPort("", 80).Times(2)), then("+ p c.2 zone-a: a", "+ p c.2 zone-a: a"),
		},
		"two addresses share": {
			given(oneZonePool(), small("a").HostPort("10.0.0.1", 80), small("b").HostPort("10.0.0.2", 80)),
			then("+ p c.2 zone-a: a b"),
		},
		"a wildcard takes all": {
			given(oneZonePool(), small("a").HostPort("10.0.0.1", 80), small("b").HostPort("", 80)),
			then("+ p c.2 zone-a: a", "+ p c.2 zone-a: b"),
		},
		"a DaemonSet has the port": {
			given(pool("p"), small("agent").HostPort("", 80).DaemonSet(), small("a").HostPort("", 80)),
			then("! a: HostPortConflict"),
		},
	})
}

func TestPreferencePolicies(t *testing.T) {
	wishful := func(policy snapshot.PreferencePolicy) []any {
		return given(pool("p"), snapshot.Settings{Preferences: policy},
			small("a").Prefers(90, "team In none").Prefers(40, zone+" In zone-b").RatherApart("a", hostname).Times(2))
	}
	checkOutcomes(t, map[string]outcome{
		"Respect buys for every wish that can be met": {
			wishful(snapshot.Respect), then("+ p c.2 zone-b: a", "+ p c.2 zone-b: a"),
		},
		"WhenFree keeps the one that is free": {wishful(snapshot.WhenFree), then("+ p c.2 zone-b: a a")},
		"Ignore keeps none":                   {wishful(snapshot.Ignore), then("+ p c.2 zone-a: a a")},
		"a wish is given up rather than the pod": {
			given(oneZonePool(), small("a").RatherApart("a", zone).Times(3)), then("+ p c.2 zone-a: a a a"),
		},
		"a soft taint is avoided": {
			given(pool("soft").Tainted("x:PreferNoSchedule"), pool("p", family+" In r"), pod("a")),
			then("+ p r.2 zone-a: a")},
		"until there is nothing else": {
			given(pool("soft").Tainted("x:PreferNoSchedule"), pod("a")), then("+ soft c.2 zone-a: a"),
		},
	})
}
