// Package render shows a plan to people, as a table or as a web page. Both say only what the plan's JSON says.
package render

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/samber/lo"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// View is a plan, with what helps to word it.
type View struct {
	plan.Plan
	// Workloads names the workload of each pod that has one, both as "namespace/name".
	Workloads map[string]string
	// Explain returns the command that says more about an unplaced pod. It may be nil.
	Explain func(pod string) string
	// Color allows terminal colours.
	Color bool
}

// group is pods of one workload.
type group struct {
	workload string
	pods     []string
}

func (g group) String() string {
	if len(g.pods) == 1 {
		return g.pods[0]
	}
	return fmt.Sprintf("%s x%d", g.workload, len(g.pods))
}

// groups folds pods by workload, the largest first.
func (v *View) groups(pods []string) []group {
	var groups []group
	index := map[string]int{}
	for _, pod := range pods {
		workload := cmp.Or(v.Workloads[pod], pod)
		if _, ok := index[workload]; !ok {
			index[workload], groups = len(groups), append(groups, group{workload: workload})
		}
		groups[index[workload]].pods = append(groups[index[workload]].pods, pod)
	}
	slices.SortStableFunc(groups, func(a, b group) int { return cmp.Compare(len(b.pods), len(a.pods)) })
	return groups
}

// describe names the largest few workloads among the pods.
func (v *View) describe(pods []string, most int) string {
	groups := v.groups(pods)
	var names []string
	rest := len(pods)
	for _, g := range groups[:min(most, len(groups))] {
		names, rest = append(names, g.String()), rest-len(g.pods)
	}
	if rest > 0 {
		names = append(names, number(rest)+" more")
	}
	return strings.Join(names, ", ")
}

// failure is the pods of one workload that are unplaced for one reason. The message is the first pod's.
type failure struct {
	plan.Unplaced
	Pods group
}

func (v *View) failures() []failure {
	var failures []failure
	index := map[[2]string]int{}
	for _, u := range v.Unplaced {
		key := [2]string{cmp.Or(v.Workloads[u.Pod], u.Pod), string(u.Reason)}
		if _, ok := index[key]; !ok {
			index[key], failures = len(failures), append(failures, failure{Unplaced: u, Pods: group{workload: key[0]}})
		}
		pods := &failures[index[key]].Pods.pods
		*pods = append(*pods, u.Pod)
	}
	return failures
}

func (v *View) placed() (pods int) {
	for _, n := range v.Nodes {
		pods += len(n.Pods)
	}
	for _, n := range v.Existing {
		pods += len(n.Pods)
	}
	return pods
}

// change is what the plan adds to the hourly bill.
func (v *View) change() float64 {
	change := v.CostPerHour
	for _, n := range v.Removed {
		change -= n.PricePerHour
	}
	return change
}

// tally sums the plan up in a sentence.
func (v *View) tally() string {
	pods := v.placed() + len(v.Unplaced)
	if len(v.Nodes)+len(v.Removed)+len(v.Drifted)+pods == 0 {
		if len(v.Kept) > 0 {
			return "Nothing to do: no pod is waiting for a node, and no node can go."
		}
		return "Nothing to do: no pod is waiting for a node."
	}
	parts := []string{count(len(v.Nodes), "node") + " to launch"}
	if len(v.Removed) > 0 {
		parts = append(parts, number(len(v.Removed))+" to remove")
	}
	if len(v.Drifted) > 0 {
		parts = append(parts, number(len(v.Drifted))+" to drift")
	}
	if pods > 0 {
		parts = append(parts, fmt.Sprintf("%s of %s placed", number(v.placed()), count(pods, "pod")))
	}
	if len(v.Nodes)+len(v.Removed) > 0 {
		parts = append(parts, fmt.Sprintf("%s/hour (about %s/month)",
			signed(v.change(), 4), signed(v.change()*catalog.HoursPerMonth, 0)))
	}
	return "Plan: " + strings.Join(parts, ", ") + "."
}

// notes qualify the tally's price.
func (v *View) notes() (notes []string) {
	if len(v.Nodes) > 0 && len(v.Removed) == 0 && v.LowerBoundPerHour > 0 {
		notes = append(notes, printer.Sprintf("No set of nodes for these pods costs under $%.4f/hour.",
			math.Floor(v.LowerBoundPerHour*1e4+1e-6)/1e4))
	}
	if v.ExtrasPerHour != 0 || v.CoveredPerHour != 0 {
		notes = append(notes, "With disks, public addresses and commitments, the bill changes by "+
			signed(v.BillChangePerHour, 4)+"/hour.")
	}
	for _, b := range v.Buffers {
		note := fmt.Sprintf("CapacityBuffer %s: room for %s of %s.", b.Name, number(b.Chunks-b.Unplaced),
			count(b.Chunks, "pod"))
		notes = append(notes, strings.TrimSpace(note+" "+b.Message))
	}
	if v.EstimatedPrices && len(v.Nodes)+len(v.Removed) > 0 {
		notes = append(notes,
			"Prices are estimates: for your account's, save `berth catalog` to a file and pass it with --catalog.")
	}
	return notes
}

// fullestDriver returns the attachments of the driver that is nearest its limit.
func fullestDriver(usage plan.Usage) (fullest plan.Fill) {
	for _, fill := range usage.Attachments {
		if cmp.Or(cmp.Compare(percent(fill), percent(fullest)), cmp.Compare(fill.Total, fullest.Total),
			cmp.Compare(fill.Used, fullest.Used)) > 0 {
			fullest = fill
		}
	}
	return fullest
}

func percent(fill plan.Fill) int {
	if fill.Total <= 0 {
		return 0
	}
	return int(100 * float64(fill.Used) / float64(fill.Total))
}

var printer = message.NewPrinter(language.English)

func number(n int) string { return printer.Sprint(n) }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

func duration(minutes int) string {
	switch {
	case minutes < 120:
		return count(minutes, "minute")
	case minutes < 48*60:
		return count((minutes+30)/60, "hour")
	}
	return count((minutes+12*60)/(24*60), "day")
}

// rolloutSummary says in a few sentences what a change comes to.
func (v *View) rolloutSummary() []string {
	r := v.Rollout
	if r == nil {
		return nil
	}
	lines := []string{"The change replaces no node."}
	if len(r.Replaced) > 0 {
		types := lo.CountValuesBy(r.Launched, func(n plan.Node) string { return n.InstanceType })
		by := strings.Join(lo.Map(slices.Sorted(maps.Keys(types)), func(name string, _ int) string {
			return fmt.Sprintf("%s x%d", name, types[name])
		}), ", ")
		lines[0] = fmt.Sprintf("The change replaces %s with %s, moves %s, and takes about %s under the budgets.",
			count(len(r.Replaced), "node"), cmp.Or(by, "none"), count(r.PodsMoved, "pod"), duration(r.Minutes))
	}
	if len(r.Blocked) > 0 {
		lines = append(lines, fmt.Sprintf("It cannot finish: it leaves %s blocked and %s stranded.",
			count(len(r.Blocked), "node"), count(len(r.Stranded), "pod")))
	}
	lines = append(lines,
		printer.Sprintf("The bill goes from $%.4f to $%.4f an hour (%s a month).", r.BillBeforePerHour,
			r.BillAfterPerHour, signed((r.BillAfterPerHour-r.BillBeforePerHour)*catalog.HoursPerMonth, 0)))
	for _, doubt := range r.Unknown {
		lines = append(lines, "Not judged: "+doubt+".")
	}
	return lines
}

// stranded returns the pods that the change strands, in the form of the nodes that it blocks.
func (v *View) stranded() []plan.Kept {
	return lo.Map(lo.FromPtr(v.Rollout).Stranded, func(u plan.Unplaced, _ int) plan.Kept {
		return plan.Kept{Name: u.Pod, Reason: string(u.Reason), Message: u.Message}
	})
}

func signed(dollars float64, decimals int) string {
	sign := "+"
	if dollars < 0 {
		sign = "-"
	}
	return sign + "$" + printer.Sprintf(fmt.Sprintf("%%.%df", decimals), math.Abs(dollars))
}

// Printable replaces the characters with which a name could move the cursor or forge a line.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
