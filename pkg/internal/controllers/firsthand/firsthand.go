// Package firsthand asks the API server and the cloud themselves, before an act that cannot be undone. A cache can be
// behind by any time, and a cloud that lists nothing may be the wrong account.
package firsthand

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/cloud"
	"github.com/berth-autoscaler/berth/pkg/internal/core/eviction"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/state"
)

// PodsOn returns the pods that are bound to a node.
func PodsOn(ctx context.Context, cluster *state.Cluster, node string) ([]*corev1.Pod, error) {
	var pods corev1.PodList
	if err := cluster.Client.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node}); err != nil {
		return nil, fmt.Errorf("listing the pods on Node %s: %w", node, err)
	}
	return lo.ToSlicePtr(pods.Items), nil
}

// Outdated reports whether a node has gained a pod or a volume that the snapshot does not show.
func Outdated(ctx context.Context, cluster *state.Cluster, snap *snapshot.Snapshot, n *snapshot.Node) (bool, error) {
	if n.Object == nil {
		return false, nil
	}
	pods, err := PodsOn(ctx, cluster, n.Name)
	if err != nil {
		return false, err
	}
	claims := sets.New[client.ObjectKey]()
	for _, pod := range pods {
		known := slices.ContainsFunc(n.Pods, func(p *snapshot.Pod) bool { return p.Object.UID == pod.UID })
		if !known && !eviction.Finished(pod) && pod.DeletionTimestamp == nil {
			return true, nil
		}
		for _, volume := range pod.Spec.Volumes {
			if source := volume.PersistentVolumeClaim; source != nil {
				claims.Insert(client.ObjectKey{Namespace: pod.Namespace, Name: source.ClaimName})
			}
		}
	}
	return hasNewVolume(ctx, cluster, snap, n, claims)
}

// hasNewVolume asks about the given claims and those that selected the node, unless the snapshot has their volumes.
func hasNewVolume(ctx context.Context, cluster *state.Cluster, snap *snapshot.Snapshot, n *snapshot.Node, doubtful sets.Set[client.ObjectKey]) (bool, error) {
	known := make(map[string]bool, len(snap.Volumes))
	for _, volume := range snap.Volumes {
		known[volume.Name] = true
	}
	for _, claim := range snap.Claims {
		if known[claim.Spec.VolumeName] {
			doubtful.Delete(client.ObjectKeyFromObject(claim))
		} else if claim.Annotations[volumehelper.AnnSelectedNode] == n.Name {
			doubtful.Insert(client.ObjectKeyFromObject(claim))
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(doubtful), func(a, b client.ObjectKey) int { return strings.Compare(a.String(), b.String()) }) {
		var claim corev1.PersistentVolumeClaim
		err := cluster.Client.Get(ctx, key, &claim)
		if name := claim.Spec.VolumeName; err == nil && name != "" && !known[name] {
			if err = cluster.Client.Get(ctx, client.ObjectKey{Name: name}, &corev1.PersistentVolume{}); err == nil {
				return true, nil
			}
		}
		if client.IgnoreNotFound(err) != nil {
			return false, fmt.Errorf("reading the volume of claim %s: %w", key, err)
		}
	}
	return false, nil
}

// ErrSilence is returned for a cloud that denies an instance and lists no other.
var ErrSilence = errors.New("the cloud lists none of the cluster's instances; check the account and the region")

// Instance is the provider's Get, but says that an instance is not found only if the cloud lists others.
func Instance(ctx context.Context, cluster *state.Cluster, claim *v1.NodeClaim) (cloud.Instance, error) {
	instance, err := cluster.Provider.Get(ctx, claim.Status.ProviderID)
	if !errors.Is(err, cloud.ErrNotFound) {
		return instance, err
	}
	if others, listErr := cluster.Provider.List(ctx); listErr != nil || len(others) == 0 {
		return instance, cmp.Or(listErr, ErrSilence)
	}
	return instance, err
}
