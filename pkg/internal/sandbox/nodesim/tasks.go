package nodesim

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// tasks runs at most one piece of slow work for each object. Work that is asked for meanwhile runs afterwards,
// and only the latest, so it must begin by checking that it is still needed.
type tasks struct {
	mu      sync.Mutex
	spawn   func(func())
	running map[types.UID]*task
}

type task struct {
	cancel context.CancelFunc
	next   func(context.Context)
}

func (t *tasks) start(ctx context.Context, uid types.UID, work func(context.Context)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if current, ok := t.running[uid]; ok {
		current.next = work
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	t.running[uid] = &task{cancel: cancel, next: work}
	t.spawn(func() {
		defer cancel()
		for work := t.take(uid); work != nil; work = t.take(uid) {
			work(ctx)
		}
	})
}

func (t *tasks) take(uid types.UID) (work func(context.Context)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	current := t.running[uid]
	if work, current.next = current.next, nil; work == nil {
		delete(t.running, uid)
	}
	return work
}

func (t *tasks) cancel(uid types.UID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if current, ok := t.running[uid]; ok {
		current.cancel()
	}
}

// retry repeats step with backoff until it succeeds, and reports false if ctx ended first.
func (s *Simulator) retry(ctx context.Context, doing string, step func() error) bool {
	var last string
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 3*time.Second) {
		err := step()
		if err == nil {
			return true
		}
		if ctx.Err() == nil && err.Error() != last {
			last = err.Error()
			s.log.Info("will retry", "doing", doing, "error", last)
		}
		if !sleep(ctx, pause) {
			return false
		}
	}
}
