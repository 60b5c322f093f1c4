package options

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

// Solver are the settings that change a plan. Every command that plans takes them.
type Solver struct {
	preferences       string
	minValues         string
	ignoredSchedulers []string
	volumeLimits      limits
	topologyKeys      map[string]string
}

// AddFlags declares the solver's flags, and sets the defaults. A bad value is refused as it is parsed.
func (s *Solver) AddFlags(fs *pflag.FlagSet) {
	fs.Var(oneOf(&s.preferences, string(snapshot.Respect), string(snapshot.Ignore), string(snapshot.WhenFree)),
		"preference-policy", "Respect buys nodes for a pod's preferences, WhenFree honours those that cost nothing, Ignore none")
	fs.Var(oneOf(&s.minValues, "Strict", "BestEffort"),
		"min-values-policy", "Strict launches nothing that falls short of a pool's minValues; BestEffort lowers them")
	fs.StringSliceVar(&s.ignoredSchedulers, "ignored-schedulers", nil, "schedulers whose pods get no nodes")
	fs.Var(&s.volumeLimits, "csi-volume-limits", "most volumes that a node can attach, as DRIVER=COUNT,...")
	fs.StringToStringVar(&s.topologyKeys, "csi-topology-keys", nil,
		"CSI drivers' topology keys and the well-known labels that have the same values, as KEY=LABEL,...")
}

// Settings returns the options as the core takes them.
func (s *Solver) Settings() snapshot.Settings {
	return snapshot.Settings{
		Preferences:       snapshot.PreferencePolicy(s.preferences),
		RelaxMinValues:    s.minValues == "BestEffort",
		IgnoredSchedulers: s.ignoredSchedulers,
		VolumeLimits:      s.volumeLimits,
		TopologyKeys:      s.topologyKeys,
	}
}

// limits is a flag of counts by name.
type limits map[string]int

func (l *limits) Type() string { return "list" }

func (l *limits) String() string {
	var pairs []string
	for _, driver := range slices.Sorted(maps.Keys(*l)) {
		pairs = append(pairs, driver+"="+strconv.Itoa((*l)[driver]))
	}
	return strings.Join(pairs, ",")
}

func (l *limits) Set(text string) error {
	for driver, value := range pairs(text) {
		count, err := strconv.Atoi(value)
		if driver == "" || err != nil || count < 1 {
			return fmt.Errorf("want DRIVER=COUNT with a count of 1 or more, got %q", driver+"="+value)
		}
		if *l == nil {
			*l = limits{}
		}
		(*l)[driver] = count
	}
	return nil
}
