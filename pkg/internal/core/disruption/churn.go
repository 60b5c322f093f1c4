package disruption

import (
	"math"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/internal/core/snapshot"
)

const (
	// A cluster churns if its pods changed in leastChanges periods of changePeriod, within the last churnWindow.
	leastChanges = 4
	changePeriod = 20 * time.Second
	churnWindow  = 30 * time.Minute
	recentWindow = 3 * time.Minute
	// movedAtOnce is the most by which berth's own moves are taken to change the size of the running pods.
	movedAtOnce = 0.03
	// shrinkage is the share of its peak that demand must lose, to count as having shrunk.
	shrinkage = 0.25
)

// churn is the recent changes of a cluster's pods that were not berth's own doing.
type churn []podChange

type podChange struct {
	at, newest, newestJob time.Time
	pods                  int
	// lasting is the bulk of the pods that do not run to completion.
	lasting float64
}

// demand is what a cluster's churn says of its pods.
type demand struct {
	churns, shrunk bool
	// trend is the share by which they grow in an hour. It is negative if they shrink.
	trend float64
}

// observe returns the churn with this snapshot added. While nodes are being removed, it takes only the changes that
// cannot be due to that.
func (c churn) observe(snap *snapshot.Snapshot, loads loads, moving bool) churn {
	now := podChange{at: snap.Now, pods: snap.WorkloadPods}
	for _, n := range snap.Nodes {
		l := loads[n]
		now.lasting, now.newestJob = now.lasting+l.lasting, lo.Latest(now.newestJob, l.newestJob)
		if l.moved == 0 {
			now.newest = lo.Latest(now.newest, l.newest)
		}
	}
	last, known := lo.Last(c)
	changed := now.newestJob.After(last.newestJob) || math.Abs(now.lasting-last.lasting) > movedAtOnce*last.lasting ||
		!moving && (now.pods != last.pods || now.newest.After(last.newest))
	if !known || changed && now.at.Sub(last.at) >= changePeriod {
		c = append(slices.Clip(c), now)
	}
	for len(c) > 1 && snap.Now.Sub(c[0].at) > churnWindow {
		c = c[1:]
	}
	return c
}

func (c churn) busy() bool { return len(c) > leastChanges }

func (c churn) demand(now time.Time) demand {
	if !c.busy() {
		return demand{}
	}
	peak := lo.MaxBy(c, func(a, b podChange) bool { return a.lasting > b.lasting })
	return demand{churns: true, shrunk: c[len(c)-1].lasting < (1-shrinkage)*peak.lasting, trend: c.trend(now)}
}

// trend counts only what has gone on over the whole window and still does, or has turned sharply.
func (c churn) trend(now time.Time) float64 {
	last := c[len(c)-1]
	if now.Sub(last.at) > recentWindow {
		return 0
	}
	since := func(span time.Duration) float64 {
		first, _ := lo.Find(c, func(change podChange) bool { return now.Sub(change.at) <= span })
		return (last.lasting - first.lasting) / max(1, last.lasting) / max(now.Sub(first.at), time.Minute).Hours()
	}
	long, recent := since(churnWindow), since(recentWindow)
	if long*recent < 0 && math.Abs(recent) > 1 {
		return recent
	}
	return max(0, min(long, recent)) + min(0, max(long, recent))
}
