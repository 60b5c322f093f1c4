package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/diagnosis"
	"github.com/berth-autoscaler/berth/pkg/internal/core/explain"
	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
	"github.com/berth-autoscaler/berth/pkg/internal/input/spelling"
	"github.com/berth-autoscaler/berth/pkg/internal/output/render"
)

type explainCommand struct {
	*inputFlags
	output string
	versus []string
}

func newExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain (pod/NAME | node/NAME | nodepool/NAME) [-f FILE...]",
		Short: "Say why a pod waits, why a node is what it is, or how far a rollout has come",
		Long: `Explain reads the cluster, or the files named with -f, and changes nothing.

For a pod that gets no node it gives the reason, what each constraint left of each NodePool, and the smallest change
that helps, checked by solving again. For any other pod it gives the node and its progress, and why a volume fails.

For a Node, a NodeClaim or a node of the plan it gives the pods, why other instance types lost, and what keeps it.
For a node that is leaving it gives what it waits for. For a NodePool it gives the nodes that are yet to be replaced.`,
		Example: `  berth explain pod/db-0 -n shop
  berth explain pod/embed-0 -n search -f examples/shop.yaml -f examples/stuck.yaml
  berth explain node/ip-10-0-3-17.ec2.internal --versus t3`,
		Args: cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"pod/", "node/", "nodepool/"},
			cobra.ShellCompDirectiveNoSpace|cobra.ShellCompDirectiveNoFileComp),
	}
	e := &explainCommand{inputFlags: newInputFlags(cmd)}
	cmd.RunE = e.run
	cmd.Flags().Lookup("namespace").Usage = "the pod's namespace, and that of objects in files that name none"
	cmd.Flags().StringVarP(&e.output, "output", "o", "text", "the format: text or json")
	cmd.Flags().StringSliceVar(&e.versus, "versus", nil,
		"instance types or families to compare a node with, such as t3 or m7g.large")
	lo.Must0(cmd.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions([]string{"json", "text"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (e *explainCommand) run(cmd *cobra.Command, args []string) error {
	t, rest, err := parseTarget(args)
	live := len(e.files) == 0
	switch {
	case err != nil:
		return badInput(err)
	case live && len(rest) > 0:
		return badInput(fmt.Errorf("explain takes one pod or node, and %q is one too many", rest[0]))
	case e.output != "text" && e.output != "json":
		return badInput(fmt.Errorf("unknown output format %q: choose text or json", e.output))
	case len(e.versus) > 0 && !t.node:
		return badInput(errors.New("--versus is for a node"))
	}
	in, err := e.load(cmd, live, rest)
	if err != nil {
		return err
	}
	if !in.Live {
		in.closeBrokenPools(func(string) bool { return false })
	}
	warn(cmd.ErrOrStderr(), in.warnings...)
	if live {
		in.Now, e.namespace = cmp.Or(in.Now, time.Now()), cmp.Or(e.namespace, e.kube.namespace())
	}
	if t.node {
		return answer(e, cmd, in, t.name, explain.Node, render.Node)
	}
	if t.pool {
		return answer(e, cmd, in, t.name, explain.Pool, render.Pool)
	}
	pod, err := findPod(&in.Objects, cmp.Or(t.namespace, e.namespace), t.name)
	if err != nil {
		return badInput(err)
	}
	if live {
		if in.events, err = e.eventsOf(cmd.Context(), pod); err != nil {
			warn(cmd.ErrOrStderr(), "volume failures may be missed: "+err.Error())
		}
	}
	return writeReport(cmd.OutOrStdout(), e.output, explain.Pod(in.Input, pod, in.events), render.Pod)
}

// answer explains a node or a pool.
func answer[R any](e *explainCommand, cmd *cobra.Command, in *input, name string,
	ask func(snapshot.Input, explain.NodeQuestion) (R, error), text func(io.Writer, R) error,
) error {
	report, err := ask(in.Input, explain.NodeQuestion{
		Name: name, Versus: e.versus, Disruption: e.options.DisruptionOptions(), Memory: in.memory, Today: time.Now(),
	})
	if missing, ok := errors.AsType[*explain.NotFoundError](err); ok {
		return badInput(fmt.Errorf("%w%s", err, spelling.Hint(missing.Name, missing.Known)))
	} else if err != nil {
		return err
	}
	return writeReport(cmd.OutOrStdout(), e.output, report, text)
}

func writeReport[R any](w io.Writer, format string, report R, text func(io.Writer, R) error) error {
	if format == "text" {
		return text(w, report)
	}
	return writeJSON(w, report)
}

// eventsOf lists the events of a pod and its claims.
func (e *explainCommand) eventsOf(ctx context.Context, pod *corev1.Pod) (events []*corev1.Event, err error) {
	config, err := e.kube.restConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	for _, name := range lo.Uniq(append(diagnosis.ClaimNames(pod), pod.Name)) {
		list, err := core.Events(pod.Namespace).List(ctx,
			metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("involvedObject.name", name).String()})
		if err != nil {
			return events, fmt.Errorf("listing events: %w", err)
		}
		events = append(events, lo.ToSlicePtr(list.Items)...)
	}
	return events, nil
}
