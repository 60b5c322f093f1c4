package options

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/berth-autoscaler/berth/pkg/internal/core/disruption"
)

// Disruption are the settings of removing nodes.
type Disruption struct {
	DisruptionInterval  time.Duration
	VolumeDetachTimeout time.Duration

	minSaving fraction
}

func (d *Disruption) addFlags(fs *pflag.FlagSet) {
	d.minSaving = disruption.DefaultMinSaving
	fs.Var(&d.minSaving, "min-saving", "least share of their price that consolidating nodes must save, from 0 to below 1")
	fs.DurationVar(&d.DisruptionInterval, "disruption-interval", 10*time.Second, "time between two looks for nodes to remove or replace")
	fs.DurationVar(&d.VolumeDetachTimeout, "volume-detach-timeout", 2*time.Minute,
		"a drained node's instance is terminated after this long even if volumes are still attached")
}

func (d *Disruption) validate() error {
	return errors.Join(positive(d.DisruptionInterval, "disruption-interval"), positive(d.VolumeDetachTimeout, "volume-detach-timeout"))
}

// DisruptionOptions returns the settings that change a round of disruption, as the core takes them.
func (o *Options) DisruptionOptions() disruption.Options {
	return disruption.Options{MinSaving: float64(o.minSaving), SpotToSpot: o.Gates.SpotToSpotConsolidation, Repair: o.Gates.NodeRepair}
}

// fraction is a flag that refuses a bad value as it is parsed, since the commands that plan validate nothing else.
type fraction float64

func (f *fraction) Type() string   { return "float" }
func (f *fraction) String() string { return fmt.Sprint(float64(*f)) }

func (f *fraction) Set(text string) error {
	value, err := strconv.ParseFloat(text, 64)
	if inRange := value >= 0 && value < 1; err != nil || !inRange {
		return errors.New("want a number from 0 to below 1, such as 0.05 for 5%")
	}
	*f = fraction(value)
	return nil
}
