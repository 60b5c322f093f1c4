// Command berth is the controller and its command line.
package main

import (
	"os"

	"github.com/berth-autoscaler/berth/pkg/cli"
)

func main() {
	os.Exit(cli.Main())
}
