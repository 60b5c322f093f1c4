package render

import (
	"fmt"
	"io"
	"slices"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/internal/core/audit"
)

// mostObjects is how many objects of one cause a person is shown.
const mostObjects = 5

// causeTitles word the causes whose names do not speak for themselves.
var causeTitles = map[string]string{
	"DoNotDisrupt": "Marked do-not-disrupt", "PodDisruptionBudget": "PodDisruptionBudgets that allow no eviction",
	"WorkWouldBeLost": "Pods that nothing would recreate", "LocalVolume": "Local volumes",
	"Policy": "Pools that do not consolidate", "Budget": "Disruption budgets of zero",
	"NotInNodePool": "Nodes outside any NodePool", "AntiAffinity": "Pod anti-affinity",
	"TopologySpread": "Topology spread", "DaemonSet": "DaemonSets", "AttachLimit": "Limits on attached volumes",
	"CapacityBuffer": "Capacity buffers", "Arm64": "Graviton (arm64) nodes", "Spot": "Spot nodes",
	"MoreFamilies": "More instance types",
}

func monthly(perHour float64) string { return printer.Sprintf("$%.0f", perHour*catalog.HoursPerMonth) }

// bar is an amount by the month, and its share of the longest in its chart.
type bar struct {
	Label, Amount, Detail, Class string
	Percent                      float64
	perHour                      float64
}

type findingView struct {
	bar
	Needs, Workloads, Others string
	Objects                  []bar
}

type auditView struct {
	Headline           string
	Figures            []figure
	Bills              []bar
	Causes, Loosenings []findingView
	Notes              []string
}

func newAuditView(r *audit.Report) auditView {
	scaled := func(label string, perHour, longest float64) bar {
		percent := 100 * perHour / max(longest, 1e-9)
		return bar{Label: label, Amount: monthly(perHour), Percent: percent, perHour: perHour}
	}
	bill := func(label, class string, perHour float64, detail string) bar {
		b := scaled(label, perHour, r.Today.PerHour)
		b.Class, b.Detail = class, detail
		return b
	}
	longest := lo.Max(lo.Map(slices.Concat(r.Causes, r.Loosenings), func(f audit.Finding, _ int) float64 {
		return f.SavingPerHour
	}))
	finding := func(f audit.Finding, _ int) findingView {
		v := findingView{
			bar: scaled(lo.ValueOr(causeTitles, f.Cause, f.Cause), f.SavingPerHour, longest), Needs: f.Needs,
			Workloads: f.Workloads,
		}
		v.Detail = f.Change
		for _, o := range lo.Subset(f.Objects, 0, mostObjects) {
			v.Objects = append(v.Objects, scaled(o.Name, o.SavingPerHour, longest))
		}
		if others := f.Others + len(f.Objects) - len(v.Objects); others > 0 {
			v.Others = lo.Ternary(len(v.Objects) > 0, number(others)+" more", count(others, "object")+" together")
		}
		return v
	}
	saving := r.Today.PerHour - r.Settled.PerHour
	share := fmt.Sprintf("%.0f%%", 100*saving/max(r.Today.PerHour, 1e-9))
	return auditView{
		Headline: fmt.Sprintf("The nodes for %s cost %s a month. berth would save %s of that (%s).",
			count(r.Pods, "pod"), monthly(r.Today.PerHour), monthly(saving), share),
		Figures: []figure{
			{monthly(r.Today.PerHour), "a month today"}, {monthly(r.Settled.PerHour), "a month with berth"},
			{share, "saved"}, {monthly(saving * 12), "saved in a year"},
		},
		Bills: []bar{
			bill("Today", "remove", r.Today.PerHour, count(r.Today.Nodes, "node")),
			bill("With berth", "launch", r.Settled.PerHour, count(r.Settled.Nodes, "node")),
			bill("Lower bound", "gain", r.LowerBoundPerHour, "no set of nodes from these pools costs less"),
		},
		Causes: lo.Map(r.Causes, finding), Loosenings: lo.Map(r.Loosenings, finding), Notes: r.Notes,
	}
}

// AuditPage writes an audit as one page that needs no script and fetches nothing.
func AuditPage(w io.Writer, r *audit.Report) error {
	return writePage(w, "audit.html", newAuditView(r))
}

// Audit writes an audit for a terminal.
func Audit(w io.Writer, r *audit.Report) error {
	v, p := newAuditView(r), &sheet{}
	row := func(indent string, b bar) []string {
		return []string{indent + b.Label, fmt.Sprintf("%.4f", b.perHour), b.Amount, b.Detail}
	}
	p.line(v.Headline)
	p.part()
	p.table(append([][]string{{"BILL", "$/HOUR", "A MONTH", ""}},
		lo.Map(v.Bills, func(b bar, _ int) []string { return row("", b) })...), 1, 2)
	for i, findings := range [][]findingView{v.Causes, v.Loosenings} {
		if p.part(); len(findings) == 0 {
			continue
		}
		rows := [][]string{{[]string{"FURTHER SAVINGS, EACH ALONE", "IF THE POOLS ALLOWED"}[i], "$/HOUR", "A MONTH",
			"CHANGE"}}
		for _, f := range findings {
			rows = append(rows, row("", f.bar))
			for _, o := range f.Objects {
				rows = append(rows, row("  ", o))
			}
			if f.Others != "" {
				rows = append(rows, []string{"  " + f.Others, "", "", ""})
			}
		}
		p.table(rows, 1, 2)
	}
	for _, f := range v.Loosenings {
		p.part()
		p.line(f.Label + ": " + f.Needs + lo.Ternary(f.Workloads == "", "", " It would concern "+f.Workloads+"."))
	}
	p.part()
	for _, note := range v.Notes {
		p.line("Note: " + note)
	}
	return p.writeTo(w)
}
