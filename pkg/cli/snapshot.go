package cli

import (
	"github.com/spf13/cobra"

	"github.com/berth-autoscaler/berth/pkg/internal/manifest"
)

func newSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot",
		Short: "Save a cluster's scheduling state as one file",
		Long: `Snapshot prints what planning reads from a cluster, for plan and explain to replay with -f. It holds names,
labels, requests and placement rules. It holds no Secret or ConfigMap, and no environment value, command, image,
user data or annotation that planning does not read.`,
		Example: "  berth snapshot > cluster.json\n  berth plan -f cluster.json",
		Args:    cobra.NoArgs,
	}
	kube := newKubeFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := kube.restConfig()
		if err != nil {
			return err
		}
		var cluster manifest.Cluster
		if err := cluster.ReadLive(cmd.Context(), config); err != nil {
			return err
		}
		warn(cmd.ErrOrStderr(), cluster.Warnings()...)
		return cluster.WriteSnapshot(cmd.OutOrStdout())
	}
	return cmd
}
