package operator

import (
	"context"
	"errors"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type oneLease struct {
	client.Reader
	spec coordinationv1.LeaseSpec
}

func (l oneLease) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	into.(*coordinationv1.Lease).Spec = l.spec
	return nil
}

func TestOnlyTheHolderOfTheLeaseHasATerm(t *testing.T) {
	for name, c := range map[string]struct {
		spec coordinationv1.LeaseSpec
		term int
		err  error
	}{
		"the first holder": {coordinationv1.LeaseSpec{HolderIdentity: new("a")}, 1, nil},
		"a later holder":   {coordinationv1.LeaseSpec{HolderIdentity: new("a"), LeaseTransitions: new(int32(4))}, 5, nil},
		"another holds it": {coordinationv1.LeaseSpec{HolderIdentity: new("b")}, 0, errDeposed},
		"nobody holds it":  {coordinationv1.LeaseSpec{}, 0, errDeposed},
	} {
		if term, err := termOf(t.Context(), oneLease{spec: c.spec}, client.ObjectKey{}, "a"); term != c.term || !errors.Is(err, c.err) {
			t.Errorf("%s: got %d and %v, want %d and %v", name, term, err, c.term, c.err)
		}
	}
}
