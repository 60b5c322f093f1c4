package state

import apierrors "k8s.io/apimachinery/pkg/api/errors"

// Stale reports whether a write failed only because its object has changed or gone since it was read.
func Stale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}
