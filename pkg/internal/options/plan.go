package options

import (
	"slices"

	"github.com/spf13/pflag"
)

// planFlags are those beside the solver's that change a plan.
var planFlags = []string{"vm-memory-overhead-percent", "reserved-enis", "feature-gates", "min-saving"}

// AddPlanFlags declares only the flags that change a plan. The other options get their defaults.
func (o *Options) AddPlanFlags(fs *pflag.FlagSet) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	o.AddFlags(all)
	o.Solver.AddFlags(fs)
	all.VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(planFlags, flag.Name) {
			fs.AddFlag(flag)
		}
	})
}

// ValidatePlan is Validate for options from AddPlanFlags, which need no cluster.
func (o *Options) ValidatePlan() error {
	named := *o
	named.ClusterName = "any"
	return named.Validate()
}
