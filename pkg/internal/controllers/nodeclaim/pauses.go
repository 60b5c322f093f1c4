package nodeclaim

import (
	"maps"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

const (
	// freeTries come at once, since a launch falls back from a reservation to spot to on-demand by failing.
	freeTries    = 2
	firstPause   = time.Second
	longestPause = 16 * time.Second
)

// pauses spaces out the tries of things that keep failing.
type pauses struct {
	clock clock.PassiveClock
	mu    sync.Mutex
	byKey map[string]pause
}

type pause struct {
	failures int
	length   time.Duration
	until    time.Time
}

// lengthen records a failure, and returns how many there have been.
func (p *pauses) lengthen(key string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byKey == nil {
		p.byKey = map[string]pause{}
	}
	next := p.byKey[key]
	if next.failures++; next.failures > freeTries {
		next.length = min(max(2*next.length, firstPause), longestPause)
	}
	next.until = p.clock.Now().Add(next.length)
	p.byKey[key] = next
	return next.failures
}

func (p *pauses) over(key string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.clock.Now().Before(p.byKey[key].until)
}

// forget drops the pauses that ended so long ago.
func (p *pauses) forget(after time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.byKey, func(_ string, last pause) bool { return p.clock.Since(last.until) > after })
}
