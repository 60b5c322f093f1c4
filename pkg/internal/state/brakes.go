package state

import (
	"sync"
	"time"

	"k8s.io/utils/clock"
)

const (
	// A first launch can miss for innocent reasons, such as other pods taking its room.
	strikesAllowed = 1
	firstBrake     = 2 * time.Minute
	longestBrake   = time.Hour
	// strikesKept is how long after a brake's end a new strike still lengthens the next.
	strikesKept = time.Hour
)

// Brakes holds off launches for pods that earlier launches did not help. Pods are known by snapshot.Pod.Key, which
// stands for one owner's pods of one shape.
type Brakes struct {
	clock clock.PassiveClock
	mu    sync.Mutex
	byKey map[string]*brake
}

type brake struct {
	strikes  int
	decision string
	why      string
	length   time.Duration
	until    time.Time
}

func newBrakes(clock clock.PassiveClock) *Brakes {
	return &Brakes{clock: clock, byKey: map[string]*brake{}}
}

// Strike records that a node launched by a decision did not help. All the nodes of one decision count once.
// It returns how long the brake that it engages lasts, or 0.
func (b *Brakes) Strike(key, decision, why string) time.Duration {
	return b.strike(key, decision, why, 1)
}

// Engage is Strike for a failure that a second launch would certainly repeat.
func (b *Brakes) Engage(key, decision, why string) time.Duration {
	return b.strike(key, decision, why, strikesAllowed+1)
}

func (b *Brakes) strike(key, decision, why string, weight int) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.clock.Now()
	r := b.byKey[key]
	if r == nil {
		r = &brake{}
		b.byKey[key] = r
	}
	if r.strikes > 0 && r.decision == decision || now.Before(r.until) {
		return 0
	}
	r.strikes, r.decision, r.why = r.strikes+weight, decision, why
	if r.strikes > strikesAllowed {
		r.length = min(max(2*r.length, firstBrake), longestBrake)
	}
	r.until = now.Add(r.length)
	return r.length
}

// Clear records that a node launched for such pods did help.
func (b *Brakes) Clear(key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.byKey, key)
}

// Engaged says, by key, why nothing may be launched for now.
func (b *Brakes) Engaged() map[string]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, engaged := b.clock.Now(), map[string]string{}
	for key, r := range b.byKey {
		if now.Before(r.until) {
			engaged[key] = r.why
		} else if now.Sub(r.until) > strikesKept {
			delete(b.byKey, key)
		}
	}
	return engaged
}
