package render

import (
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/catalog"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

//go:embed page.html audit.html style.html
var pages embed.FS

func writePage(w io.Writer, name string, data any) error {
	t, err := template.ParseFS(pages, name, "style.html")
	if err != nil {
		return err
	}
	return t.Execute(w, data)
}

// openNodes is the most nodes that a zone shows before it is asked for the rest.
const openNodes = 20

type page struct {
	Tally                  string
	Notes, Warnings        []string
	Figures                []figure
	Failures               []failure
	Drifted, Blocked, Kept []plan.Kept
	Zones                  []*zone
}

type figure struct{ Value, Label string }

type zone struct {
	Name, Summary string
	Shown, Rest   []card

	cards       []card
	launched    int
	cpu, memory plan.Fill
	costPerHour float64
}

type card struct {
	Class, Sign, Name, Type, Price, Facts, For string
	Meters                                     []meter
	Groups                                     []group
}

type meter struct {
	Label, Text, Detail string
	Percent             int
}

// HTML writes the plan as one page that needs no script and fetches nothing.
func (v *View) HTML(w io.Writer) error {
	return writePage(w, "page.html", page{
		Blocked: verdicts(slices.Concat(v.stranded(), lo.FromPtr(v.Rollout).Blocked)),
		Tally:   v.tally(), Notes: slices.Concat(v.rolloutSummary(), v.notes()), Warnings: v.Warnings,
		Figures:  v.figures(),
		Failures: v.failures(), Drifted: verdicts(v.Drifted), Kept: verdicts(v.Kept), Zones: v.zones(),
	})
}

func (v *View) figures() []figure {
	figures := []figure{{number(len(v.Nodes)), "to launch"}}
	if len(v.Removed) > 0 {
		figures = append(figures, figure{number(len(v.Removed)), "to remove"})
	}
	return append(figures, figure{number(v.placed()), "pods placed"}, figure{number(len(v.Unplaced)), "unplaced"},
		figure{signed(v.change(), 2), "an hour"}, figure{signed(v.change()*catalog.HoursPerMonth, 0), "a month"})
}

func (v *View) zones() []*zone {
	byName := map[string]*zone{}
	add := func(name string, c card, price float64) *zone {
		name = cmp.Or(name, "No zone")
		if byName[name] == nil {
			byName[name] = &zone{Name: name}
		}
		z := byName[name]
		z.cards, z.costPerHour = append(z.cards, c), z.costPerHour+price
		return z
	}
	for _, n := range v.Nodes {
		c := card{
			Class: "launch", Sign: signLaunch, Name: n.Name, Type: n.InstanceType, Price: signed(n.PricePerHour, 4),
			Facts: facts(n.NodePool, n.CapacityType),
		}
		z := add(n.Zone, v.filled(c, n.Pods, n.Usage), n.PricePerHour)
		z.launched++
		z.cpu, z.memory = sum(z.cpu, n.Usage.MilliCPU), sum(z.memory, n.Usage.MemoryBytes)
	}
	for _, n := range v.Existing {
		c := card{
			Class: "gain", Sign: signGain, Name: n.Name, Type: n.InstanceType, Price: "exists",
			Facts: facts(n.NodePool, n.CapacityType),
		}
		add(n.Zone, v.filled(c, n.Pods, n.Usage), 0)
	}
	for _, n := range v.Removed {
		add(n.Zone, card{
			Class: "remove", Sign: signRemove, Name: n.Name, Type: n.InstanceType, Price: signed(-n.PricePerHour, 4),
			Facts: facts(n.NodePool, n.CapacityType), For: "Removed: " + n.Reason,
		}, -n.PricePerHour)
	}
	var zones []*zone
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		z := byName[name]
		shown := min(openNodes, len(z.cards))
		z.Shown, z.Rest = z.cards[:shown], z.cards[shown:]
		z.Summary = fmt.Sprintf("%s to launch, %s/hour", count(z.launched, "node"), signed(z.costPerHour, 2))
		if z.launched > 0 {
			z.Summary += fmt.Sprintf(", %d%% CPU, %d%% memory", percent(z.cpu), percent(z.memory))
		}
		zones = append(zones, z)
	}
	return zones
}

func facts(pool, capacityType string) string {
	if pool == "" {
		return "In no NodePool"
	}
	return "NodePool " + pool + ", " + cmp.Or(capacityType, "capacity type unknown")
}

func sum(a, b plan.Fill) plan.Fill { return plan.Fill{Used: a.Used + b.Used, Total: a.Total + b.Total} }

func (v *View) filled(c card, pods []string, usage plan.Usage) card {
	share := func(label string, fill plan.Fill, scale float64, unit string) meter {
		detail := fmt.Sprintf("%.1f of %.1f %s", float64(fill.Used)/scale, float64(fill.Total)/scale, unit)
		return meter{label, fmt.Sprintf("%d%%", percent(fill)), detail, percent(fill)}
	}
	volumes := meter{Label: "Volumes", Text: "none"}
	if fill := fullestDriver(usage); fill.Used > 0 {
		volumes.Text, volumes.Percent = fmt.Sprintf("%d/%d", fill.Used, fill.Total), percent(fill)
		volumes.Detail = fmt.Sprintf("%d of %d attachments", fill.Used, fill.Total)
	}
	c.Meters = []meter{
		share("CPU", usage.MilliCPU, 1000, "cores"), share("Memory", usage.MemoryBytes, 1<<30, "GiB"), volumes,
	}
	c.For, c.Groups = v.describe(pods, 2), v.groups(pods)
	return c
}
