package options

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
)

// Disruption are the settings of removing nodes.
type Disruption struct {
	DisruptionInterval  time.Duration
	VolumeDetachTimeout time.Duration

	minSaving float64
}

func (d *Disruption) addFlags(fs *pflag.FlagSet) {
	fs.Float64Var(&d.minSaving, "min-saving", disruption.DefaultMinSaving, "least share of their price that consolidating nodes must save, from 0 to below 1")
	fs.DurationVar(&d.DisruptionInterval, "disruption-interval", 10*time.Second, "time between two looks for nodes to remove or replace")
	fs.DurationVar(&d.VolumeDetachTimeout, "volume-detach-timeout", 2*time.Minute,
		"a drained node's instance is terminated after this long even if volumes are still attached")
}

func (d *Disruption) validate() error {
	return errors.Join(
		must(d.minSaving >= 0 && d.minSaving < 1, "min-saving", "a fraction from 0 to below 1, such as 0.05 for 5%"),
		positive(d.DisruptionInterval, "disruption-interval"),
		positive(d.VolumeDetachTimeout, "volume-detach-timeout"),
	)
}

// DisruptionOptions returns the settings that change a round of disruption, as the core takes them.
func (o *Options) DisruptionOptions() disruption.Options {
	return disruption.Options{MinSaving: o.minSaving, SpotToSpot: o.Gates.SpotToSpotConsolidation, Repair: o.Gates.NodeRepair}
}
