package solver

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
	"github.com/berth-autoscaler/berth/pkg/internal/core/volume"
)

// binding is how an unbound claim will get its volume.
type binding struct {
	choice *volume.Choice
	// static is the existing volume that it takes. supplier is the host whose own storage it takes instead.
	static   *corev1.PersistentVolume
	supplier *host
	// reach is where the volume can then be used from.
	reach []requirements.Selector
	users int
}

type shelfOnHost struct {
	shelf *volume.Shelf
	host  *host
}

func (c *cluster) hold(b *binding, delta int) {
	if b.users += delta; b.users > 0 {
		c.bindings[b.choice.Claim] = b
	} else {
		delete(c.bindings, b.choice.Claim)
	}
	if b.static != nil {
		c.taken[b.static] = b.users > 0
	}
}

// matches reports whether a host meets the selectors, whichever of its offerings it gets.
func (h *host) matches(selectors []requirements.Selector) bool {
	if h.node != nil {
		return h.node.Matches(selectors...)
	}
	offers := h.menu.Match(h.menu.Allowed, selectors...)
	return !slices.ContainsFunc(h.core, func(offer int) bool { return !offers.Has(offer) })
}

// bind finds a volume on the host for each of a pod's choices, as the scheduler would. It returns the choice that
// has none, if there is one.
func (c *cluster) bind(u *unit, h *host) ([]*binding, *volume.Choice) {
	var bindings []*binding
	for _, choice := range u.pod.Volumes.Choices {
		b := c.bindings[choice.Claim]
		if b == nil {
			b = c.bindAnew(choice, h, bindings)
		} else if b.supplier != nil && b.supplier != h || !h.matches(b.reach) {
			b = nil
		}
		if b == nil {
			return nil, choice
		}
		bindings = append(bindings, b)
	}
	return bindings, nil
}

func (c *cluster) bindAnew(choice *volume.Choice, h *host, earlier []*binding) *binding {
	if static := c.freeVolume(choice.Shelf, h, earlier); static != nil {
		return &binding{choice: choice, static: static.Object, reach: static.Reach}
	}
	if choice.Provisions && h.matches(choice.Provisioning) {
		return &binding{choice: choice, reach: choice.Provisioning}
	}
	if supply, ok := h.supplies()[choice.Class]; ok && h.matches(choice.Topology) {
		claims, bytes := h.supplied(choice.Class, earlier)
		if supply.Holds(claims, bytes, choice.Size) {
			return &binding{choice: choice, supplier: h, reach: choice.Topology}
		}
	}
	return nil
}

// freeVolume returns the smallest volume of a shelf that the host can reach and that no claim has taken.
func (c *cluster) freeVolume(shelf *volume.Shelf, h *host, earlier []*binding) *volume.Static {
	if shelf == nil {
		return nil
	}
	isFree := func(static *volume.Static) bool {
		return !c.taken[static.Object] && !slices.ContainsFunc(earlier, func(b *binding) bool { return b.static == static.Object })
	}
	if h.node == nil {
		for i := range shelf.Volumes {
			if static := &shelf.Volumes[i]; isFree(static) && h.matches(static.Reach) {
				return static
			}
		}
		return nil
	}
	reachable, known := c.shelved[shelfOnHost{shelf, h}]
	if !known {
		for i := range shelf.Volumes {
			if h.matches(shelf.Volumes[i].Reach) {
				reachable = append(reachable, &shelf.Volumes[i])
			}
		}
		c.shelved[shelfOnHost{shelf, h}] = reachable
	}
	if at := slices.IndexFunc(reachable, isFree); at >= 0 {
		return reachable[at]
	}
	return nil
}

func (h *host) supplies() map[string]volume.Supply {
	if h.node != nil {
		return h.node.Supplies
	}
	return h.menu.Pool.Supplies
}

// supplied sums the claims that take the host's own storage of a class.
func (h *host) supplied(class string, earlier []*binding) (claims int, bytes int64) {
	all := slices.Clone(earlier)
	for _, u := range h.units {
		for _, b := range u.bindings {
			if !slices.Contains(all, b) {
				all = append(all, b)
			}
		}
	}
	for _, b := range all {
		if b.supplier == h && b.choice.Class == class {
			claims, bytes = claims+1, bytes+b.choice.Size
		}
	}
	return claims, bytes
}
