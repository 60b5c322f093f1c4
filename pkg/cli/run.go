package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-autoscaler/berth/pkg/operator"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the controller",
		Long: `Run the controller: launch nodes for pending pods, and remove those that are no longer needed.

Each setting is also an environment variable, such as CLUSTER_NAME for --cluster-name; the flag wins.
The AWS region and credentials come from the AWS SDK's own variables and files.`,
		Example: `  berth run --cluster-name production
  berth run --cluster-name production --shadow`,
		Args: cobra.NoArgs,
	}
	controller, kube := operator.New(cmd.Flags()), newKubeFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := controller.Configure(os.Getenv); err != nil {
			return badInput(err)
		}
		config, err := kube.restConfig()
		if err != nil {
			return err
		}
		// Only this command has anything to finish on a signal. A second one ends it at once.
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop)
		return controller.Run(ctx, config)
	}
	return cmd
}
