package cli

import (
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/berth-autoscaler/berth/pkg/internal/core/audit"
	"github.com/berth-autoscaler/berth/pkg/internal/output/render"
)

var auditFormats = map[string]func(io.Writer, *audit.Report) error{
	"table": render.Audit, "html": render.AuditPage,
	"json": func(w io.Writer, r *audit.Report) error { return writeJSON(w, r) },
}

// auditWorkers bounds the memory of a large audit, since each solve holds a copy of the cluster.
const auditWorkers = 4

func newAuditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit [-f FILE...]",
		Short: "Show what a cluster's nodes cost, what berth would save, and what stops it saving more",
		Long: `Audit reads the cluster, or the files named with -f, and changes nothing. It works for any EKS cluster,
whether berth, Karpenter, the Cluster Autoscaler or nobody scales it. It gives today's bill, the bill that berth would
settle at and a lower bound, and prices each thing that stands between them by planning again without it.`,
		Example: `  berth audit
  berth audit --catalog catalog.json --commitments commitments.yaml -o html > audit.html
  berth audit -f snapshot.yaml -o json`,
	}
	flags := newInputFlags(cmd)
	output := cmd.Flags().StringP("output", "o", "table", "the format: table, json or html")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		write := auditFormats[*output]
		if write == nil {
			return badInput(fmt.Errorf("unknown output format %q: choose table, json or html", *output))
		}
		if len(flags.files) == 0 && len(args) > 0 {
			return badInput(fmt.Errorf("name files with -f: -f %s", args[0]))
		}
		in, err := flags.load(cmd, len(flags.files) == 0, args)
		if err != nil {
			return err
		}
		if len(in.Nodes) == 0 {
			return badInput(errors.New("there is no Node to audit; for what a set of manifests would cost, use plan"))
		}
		warn(cmd.ErrOrStderr(), in.warnings...)
		return write(cmd.OutOrStdout(),
			audit.Run(in.Input, audit.Options{Workers: min(auditWorkers, runtime.GOMAXPROCS(0))}))
	}
	return cmd
}
