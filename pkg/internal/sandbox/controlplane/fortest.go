package controlplane

import (
	"context"
	"os"
)

// TB is the part of testing.TB that ForTest needs.
type TB interface {
	Helper()
	Context() context.Context
	TempDir() string
	Cleanup(func())
	Fatal(...any)
}

// ForTest starts a control plane in a temporary folder, and stops it when the test ends.
func ForTest(t TB, options Options) *ControlPlane {
	t.Helper()
	options.Dir = t.TempDir()
	cp, err := start(t.Context(), options, os.Stderr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cp.Stop)
	return cp
}
