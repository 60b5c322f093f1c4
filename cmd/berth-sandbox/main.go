// Command berth-sandbox runs berth against a real control plane and simulated EC2, on this machine alone.
package main

import (
	"os"

	"github.com/berth-autoscaler/berth/pkg/sandbox"
)

func main() {
	os.Exit(sandbox.Main())
}
