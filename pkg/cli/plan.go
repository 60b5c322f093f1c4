package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
	"github.com/berth-autoscaler/berth/pkg/internal/core/preview"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/core/solver"
	"github.com/berth-autoscaler/berth/pkg/internal/output/render"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

var planFormats = map[string]func(*render.View, io.Writer) error{
	"table":    (*render.View).Table,
	"html":     (*render.View).HTML,
	"markdown": (*render.View).Markdown,
	"json":     func(v *render.View, w io.Writer) error { return writeJSON(w, v.Plan) },
	"yaml":     func(v *render.View, w io.Writer) error { return writeYAML(w, v.Plan) },
}

var errStrands = errors.New("the change strands pods that run now")

type planCommand struct {
	*inputFlags
	live, consolidate bool
	output            string
}

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan (-f FILE... | --live [-f FILE...])",
		Short: "Show the nodes that berth would launch, and what they would cost",
		Long: `Plan makes the decision that the controller would make, from files or a cluster, and changes nothing.
With --live it uses the running controller's settings, prices, clock and backoffs; a flag that is given wins.
A change to a NodePool or an EC2NodeClass is followed to its end: the nodes replaced, what blocks it, and the bill.
It needs no AWS account. It exits with 0 when it has made a plan, even one with unplaced pods, with 2 on bad input,
and with 3 if a change would leave a running pod with no other node to go to.`,
		Example: `  berth plan -f examples/shop.yaml
  helm template ./chart | berth plan -f nodepools.yaml -f -
  berth plan --live -f new.yaml        # what applying new.yaml would launch, replace and cost
  berth plan --live -f new.yaml -o markdown    # the same, for a pull request
  berth plan --live --consolidate -o html > plan.html`,
	}
	p := &planCommand{inputFlags: newInputFlags(cmd)}
	cmd.RunE = p.run
	cmd.Flags().BoolVar(&p.live, "live", false, "read the cluster, and plan as if any files had been applied to it")
	cmd.Flags().BoolVar(&p.consolidate, "consolidate", false,
		"also show the nodes that one round of disruption would remove or replace")
	cmd.Flags().StringVarP(&p.output, "output", "o", "table", "the format: table, json, yaml, html or markdown")
	lo.Must0(cmd.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions(slices.Sorted(maps.Keys(planFormats)), cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (p *planCommand) run(cmd *cobra.Command, args []string) error {
	write := planFormats[p.output]
	switch {
	case write == nil:
		return badInput(fmt.Errorf("unknown output format %q: choose table, json, yaml, html or markdown", p.output))
	case len(p.files) == 0 && (!p.live || len(args) > 0):
		return badInput(errors.New("name files with -f, or read the cluster with --live"))
	}
	in, err := p.load(cmd, p.live, args)
	if err != nil {
		return err
	}
	view := &render.View{Plan: p.solve(in), Color: wantsColor(cmd.OutOrStdout())}
	if p.output != "json" && p.output != "yaml" {
		view.Workloads, view.Explain = workloads(&in.Objects), p.explainHint(cmd)
	}
	warn(cmd.ErrOrStderr(), view.Warnings...)
	if err := write(view, cmd.OutOrStdout()); err != nil || len(lo.FromPtr(view.Rollout).Stranded) == 0 {
		return err
	}
	return errStrands
}

func (p *planCommand) solve(in *input) plan.Plan {
	runtime.GC() // so that the solve reuses the memory of reading, and is not slowed by collecting it
	start := time.Now()
	var result plan.Plan
	in.ForMoves = p.consolidate
	if snap := snapshot.Build(in.Input); p.consolidate {
		result = disruption.Decide(snap, p.options.DisruptionOptions(), in.memory).Plan()
	} else {
		result = solver.Solve(snap).Plan()
	}
	result.SolveSeconds = time.Since(start).Seconds()
	result.Drifted, result.EstimatedPrices = in.drifted, in.estimatedPrices
	if len(in.drifted)+len(in.unknown) > 0 {
		result.Rollout = preview.Follow(in.Input, in.drifted, p.options.DisruptionOptions(), cmp.Or(in.Now, time.Now()))
		result.Rollout.Unknown = in.unknown
	}
	result.Warnings = slices.Concat(in.warnings, result.Warnings)
	return result
}

// workloads names each pod's workload as its user knows it: a Deployment, not its ReplicaSet.
func workloads(objects *snapshot.Objects) map[string]string {
	names := map[string]string{}
	for _, pod := range objects.Pods {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			names[pod.Namespace+"/"+pod.Name] = pod.Namespace + "/" +
				strings.TrimSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
		}
	}
	for _, origin := range objects.Virtual {
		for _, pod := range origin.Pods {
			names[pod.Namespace+"/"+pod.Name] = origin.Name
		}
	}
	return names
}

// explainHint returns the command that asks about a pod with the same input and settings, or nil where none could.
// The namespace goes in the pod's name, because -n would also move the objects that name none.
func (p *planCommand) explainHint(cmd *cobra.Command) func(string) string {
	if slices.Contains(p.files, "-") || p.live && len(p.files) > 0 {
		return nil
	}
	var arguments strings.Builder
	for _, file := range p.files {
		arguments.WriteString(" -f " + shellWord(file))
	}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if slices.Contains([]string{"filename", "live", "consolidate", "output"}, flag.Name) {
			return
		}
		values := []string{strings.Trim(flag.Value.String(), "[]")} // a map is shown in brackets
		if flag.Name == "commitments" {
			values[0] = flag.Value.String()
		} else if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			arguments.WriteString(" --" + flag.Name + " " + shellWord(value))
		}
	})
	return func(pod string) string { return cmd.Root().DisplayName() + " explain pod/" + pod + arguments.String() }
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
