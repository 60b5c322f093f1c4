package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/catalog"
)

const (
	stepTimeout = 5 * time.Minute
)

// narrator reads the cluster and says each new fact once.
type narrator struct {
	*sandbox
	catalogPath string
	prices      map[string]float64 // on demand, by instance type
	said        map[string]bool
	began       time.Time

	pods    corev1.PodList
	claims  v1.NodeClaimList
	volumes corev1.PersistentVolumeList
}

func newNarrator(ctx context.Context, s *sandbox) (*narrator, error) {
	n := &narrator{
		sandbox: s, catalogPath: filepath.Join(s.dir, "catalog.json"), prices: map[string]float64{},
		said: map[string]bool{},
	}
	data, err := s.berth(ctx, "catalog")
	if err != nil {
		return nil, err
	}
	offered, err := catalog.Read(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	for _, instanceType := range offered.InstanceTypes {
		for _, offering := range instanceType.Offerings {
			if offering.CapacityType == "on-demand" {
				n.prices[instanceType.Name] = offering.Price
			}
		}
	}
	return n, os.WriteFile(n.catalogPath, data, 0o600)
}

// follow narrates until exactly so many pods run and no node is empty, and then shows the fleet.
func (n *narrator) follow(ctx context.Context, pods int) error {
	ctx, cancel := context.WithTimeoutCause(ctx, stepTimeout,
		fmt.Errorf("the cluster did not settle on %d pods within %v", pods, stepTimeout))
	defer cancel()
	for n.began = time.Now(); ; {
		before := n.claims.Items
		n.pods, n.claims, n.volumes = corev1.PodList{}, v1.NodeClaimList{}, corev1.PersistentVolumeList{}
		if err := errors.Join(n.kube.List(ctx, &n.pods), n.kube.List(ctx, &n.claims),
			n.kube.List(ctx, &n.volumes)); err != nil {
			return err
		}
		n.tell(before)
		if len(n.pods.Items) == pods && lo.EveryBy(n.pods.Items, running) &&
			lo.EveryBy(n.claims.Items, func(claim v1.NodeClaim) bool { return len(n.podsOn(claim)) > 0 }) {
			return n.showFleet()
		}
		if err := n.pause(ctx); err != nil {
			return err
		}
	}
}

func running(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }

func (n *narrator) say(format string, args ...any) {
	if fact := fmt.Sprintf(format, args...); !n.said[fact] {
		n.said[fact] = true
		fmt.Printf("%5.1fs  %s\n", time.Since(n.began).Seconds(), fact)
	}
}

func (n *narrator) tell(before []v1.NodeClaim) {
	for _, claim := range n.claims.Items {
		is := func(condition string) bool { return meta.IsStatusConditionTrue(claim.Status.Conditions, condition) }
		if is(v1.ConditionLaunched) {
			n.say("+ %s launched: %s in %s, $%.4f/hour",
				claim.Name, typeOf(claim), claim.Labels[corev1.LabelTopologyZone], n.prices[typeOf(claim)])
		}
		if is(v1.ConditionInitialized) {
			n.say("  %s is ready, as node %s", claim.Name, claim.Status.NodeName)
		}
		if claim.DeletionTimestamp != nil {
			n.say("  %s is empty, and is being removed", claim.Name)
		}
	}
	for _, claim := range before {
		if !slices.ContainsFunc(n.claims.Items, func(c v1.NodeClaim) bool { return c.UID == claim.UID }) {
			n.say("- %s is gone", claim.Name)
		}
	}
	for _, volume := range n.volumes.Items {
		n.say("  volume %s was created in %s", volume.Spec.ClaimRef.Name, zoneOf(volume))
	}
	for app, pods := range lo.GroupBy(n.pods.Items, appOf) {
		if lo.EveryBy(pods, func(pod corev1.Pod) bool { return running(pod) && pod.DeletionTimestamp == nil }) {
			n.say("  %s is running (%d of %[2]d pods)", app, len(pods))
		}
	}
}

func appOf(pod corev1.Pod) string { return pod.Labels["app"] }

func typeOf(claim v1.NodeClaim) string { return claim.Labels[corev1.LabelInstanceTypeStable] }

func zoneOf(volume corev1.PersistentVolume) string {
	return volume.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values[0]
}

func (n *narrator) podsOn(claim v1.NodeClaim) []corev1.Pod {
	return lo.Filter(n.pods.Items, func(pod corev1.Pod, _ int) bool {
		return pod.Spec.NodeName != "" && pod.Spec.NodeName == claim.Status.NodeName
	})
}

func (n *narrator) showFleet() error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if len(n.claims.Items) > 0 {
		fmt.Fprintln(table, "\nNODE\tTYPE\tZONE\t$/HOUR\tPODS\tVOLUMES")
	}
	var total float64
	for _, claim := range n.claims.Items {
		pods, price := n.podsOn(claim), n.prices[typeOf(claim)]
		counts := lo.CountValuesBy(pods, appOf)
		apps := lo.Map(slices.Sorted(maps.Keys(counts)), func(app string, _ int) string {
			return fmt.Sprintf("%s x%d", app, counts[app])
		})
		fmt.Fprintf(table, "%s\t%s\t%s\t%.4f\t%s\t%s\n", claim.Name, typeOf(claim),
			claim.Labels[corev1.LabelTopologyZone], price,
			strings.Join(apps, ", "), strings.Join(n.volumesOf(pods), ", "))
		total += price
	}
	fmt.Fprintf(table, "\nNodes: %d. Pods: %d. Cost: $%.4f/hour (about $%.0f/month).\n",
		len(n.claims.Items), len(n.pods.Items), total, total*catalog.HoursPerMonth)
	return table.Flush()
}

func (n *narrator) volumesOf(pods []corev1.Pod) (names []string) {
	for _, volume := range n.volumes.Items {
		claimName := volume.Spec.ClaimRef.Name
		mounts := func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claimName
		}
		if slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			return slices.ContainsFunc(pod.Spec.Volumes, mounts)
		}) {
			names = append(names, fmt.Sprintf("%s (%s)", claimName, zoneOf(volume)))
		}
	}
	return names
}
