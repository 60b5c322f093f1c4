package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-autoscaler/berth/pkg/internal/controllers/steering"
	"github.com/berth-autoscaler/berth/pkg/internal/state"
)

func newReleaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release",
		Short: "Lift every cordon and taint that berth has put on nodes",
		Long: `Lift every cordon and taint that berth has put on nodes, and no one else's.

The controller does this when it is stopped cleanly. Run it after one has been killed and is not coming back.`,
		Args: cobra.NoArgs,
	}
	kube := newKubeFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := kube.restConfig()
		if err != nil {
			return err
		}
		direct, err := client.New(config, client.Options{Scheme: state.Scheme})
		if err != nil {
			return err
		}
		freed, err := steering.Release(cmd.Context(), direct)
		for _, name := range freed {
			fmt.Fprintf(cmd.OutOrStdout(), "node/%s released\n", name)
		}
		if err == nil && len(freed) == 0 {
			fmt.Fprintln(cmd.OutOrStdout(), "No node has a cordon or taint of berth's.")
		}
		return err
	}
	return cmd
}
