package cli

import (
	"fmt"
	"io"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/berth-autoscaler/berth/pkg/internal/render"
)

func addFileFlag(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringArrayVarP(files, "filename", "f", nil, "a YAML or JSON file, a folder of them, or - for standard input; may be repeated")
	lo.Must0(cmd.MarkFlagFilename("filename", "yaml", "yml", "json"))
}

func warn(w io.Writer, messages ...string) {
	for _, message := range messages {
		fmt.Fprintln(w, "warning:", render.Printable(message))
	}
}
