package awsapi

import (
	"context"
	"errors"
	"sync"
)

var errAborted = errors.New("the shared call was aborted")

// Batcher merges calls about single IDs. It has no timer and no goroutine: while one call is under way the next
// callers gather, and the first of them makes the next call for all. A lone caller never waits.
type Batcher[V any] struct {
	limit int
	call  func(ctx context.Context, ids []string) (map[string]V, error)
	// turn holds a token while a call is under way.
	turn chan struct{}

	mu   sync.Mutex
	open *batch[V]
}

type batch[V any] struct {
	ids     []string
	done    chan struct{}
	results map[string]V
	err     error
}

// NewBatcher returns a batcher that passes at most limit IDs to each call.
func NewBatcher[V any](limit int, call func(ctx context.Context, ids []string) (map[string]V, error)) *Batcher[V] {
	return &Batcher[V]{limit: limit, call: call, turn: make(chan struct{}, 1)}
}

// Do returns the result for one ID, from a call that began after Do did. It reports whether the call had one.
func (b *Batcher[V]) Do(ctx context.Context, id string) (V, bool, error) {
	joined, leads := b.join(id)
	if leads {
		b.run(ctx, joined)
	}
	select {
	case <-joined.done:
		result, found := joined.results[id]
		return result, found, joined.err
	case <-ctx.Done():
		var none V
		return none, false, ctx.Err()
	}
}

func (b *Batcher[V]) join(id string) (joined *batch[V], leads bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if leads = b.open == nil || len(b.open.ids) >= b.limit; leads {
		b.open = &batch[V]{done: make(chan struct{})}
	}
	b.open.ids = append(b.open.ids, id)
	return b.open, leads
}

func (b *Batcher[V]) run(ctx context.Context, led *batch[V]) {
	defer close(led.done)
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	b.mu.Lock()
	if b.open == led {
		b.open = nil
	}
	b.mu.Unlock()
	led.err = errAborted // if the call panics, the others must not take their IDs for unknown
	led.results, led.err = b.call(ctx, led.ids)
}
