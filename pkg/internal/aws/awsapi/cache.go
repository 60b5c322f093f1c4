package awsapi

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/utils/clock"
)

// Key digests values that JSON can encode.
func Key(values ...any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(values) // callers pass plain data
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// Cache remembers answers for a time. Callers that miss together share one fetch, and failures are not remembered.
type Cache[V any] struct {
	clock  clock.PassiveClock
	ttl    time.Duration
	flight singleflight.Group

	mu      sync.Mutex
	entries map[string]cached[V]
	swept   time.Time
}

type cached[V any] struct {
	value   V
	expires time.Time
}

// NewCache returns an empty cache.
func NewCache[V any](clock clock.PassiveClock, ttl time.Duration) *Cache[V] {
	return &Cache[V]{clock: clock, ttl: ttl, entries: map[string]cached[V]{}}
}

// Get returns the remembered answer, or fetches one.
func (c *Cache[V]) Get(key string, fetch func() (V, error)) (V, error) {
	if value, found := c.Peek(key); found {
		return value, nil
	}
	result, err, _ := c.flight.Do(key, func() (any, error) {
		if value, found := c.Peek(key); found {
			return value, nil
		}
		value, err := fetch()
		if err == nil {
			c.Put(key, value)
		}
		return value, err
	})
	value, _ := result.(V)
	return value, err
}

// Peek returns the remembered answer, if there is one.
func (c *Cache[V]) Peek(key string) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry, found := c.entries[key]; found && c.clock.Now().Before(entry.expires) {
		return entry.value, true
	}
	var none V
	return none, false
}

// Put remembers an answer.
func (c *Cache[V]) Put(key string, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.clock.Now()
	if now.Sub(c.swept) > c.ttl {
		maps.DeleteFunc(c.entries, func(_ string, entry cached[V]) bool { return !now.Before(entry.expires) })
		c.swept = now
	}
	c.entries[key] = cached[V]{value, now.Add(c.ttl)}
}

// Forget drops an answer.
func (c *Cache[V]) Forget(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, key)
}
