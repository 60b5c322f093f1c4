package simulation

import (
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// store stands in for etcd. A stored object is never changed, and names are unique within a kind.
type store struct {
	clock   clock.PassiveClock
	version int
	tables  map[reflect.Type]*table
	// observe sees every change as it is made.
	observe func(change)
}

type table struct {
	// objects are sorted by name. Once the slice is lent to a loop it is replaced on a write, so the loop may write.
	objects []client.Object
	lent    bool
	history []change
}

// change is one event of a watch. The object of a removal is the last state, under the removal's version.
type change struct {
	at          time.Time
	version     int
	old, object client.Object
	removed     bool
}

func (s *store) table(kind reflect.Type) *table {
	t := s.tables[kind]
	if t == nil {
		t = &table{}
		s.tables[kind] = t
	}
	return t
}

func search[T any](objects []T, name string) (int, bool) {
	return slices.BinarySearchFunc(objects, name, func(o T, name string) int {
		return strings.Compare(any(o).(client.Object).GetName(), name)
	})
}

// enter adds, replaces or removes an object in a list that is sorted by name, and returns the one that was there.
func enter[T any](objects []T, object T, removed bool) (_ []T, old T) {
	i, found := search(objects, any(object).(client.Object).GetName())
	end := i
	if found {
		old, end = objects[i], i+1
	}
	switch {
	case removed:
		return slices.Delete(objects, i, end), old
	case found:
		objects[i] = object
		return objects, old
	}
	return slices.Insert(objects, i, object), old
}

func (s *store) get(kind reflect.Type, name string) client.Object {
	t := s.table(kind)
	if i, found := search(t.objects, name); found {
		return t.objects[i]
	}
	return nil
}

func find[T client.Object](s *store, name string) T {
	found, _ := s.get(reflect.TypeFor[T](), name).(T)
	return found
}

func all[T client.Object](s *store) iter.Seq[T] {
	t := s.table(reflect.TypeFor[T]())
	objects := t.objects
	t.lent = true
	return func(yield func(T) bool) {
		for _, object := range objects {
			if !yield(object.(T)) {
				return
			}
		}
	}
}

// edit changes the latest version of an object, if there still is one.
func edit[T client.Object](s *store, object T, change func(T)) {
	if latest := s.get(reflect.TypeFor[T](), object.GetName()); latest != nil && latest.GetUID() == object.GetUID() {
		next := latest.DeepCopyObject().(T)
		change(next)
		s.update(latest, next)
	}
}

func (s *store) create(object client.Object) {
	object.SetUID(types.UID(fmt.Sprintf("uid-%d", s.version)))
	object.SetCreationTimestamp(metav1.NewTime(s.clock.Now()))
	object.SetGeneration(1)
	s.commit(object, false)
}

func (s *store) update(old, next client.Object) {
	pod, isPod := next.(*corev1.Pod)
	binding := isPod && pod.Spec.NodeName != old.(*corev1.Pod).Spec.NodeName // which leaves the generation alone
	if !binding && !reflect.DeepEqual(field(old, "Spec").Addr().Interface(), field(next, "Spec").Addr().Interface()) {
		next.SetGeneration(old.GetGeneration() + 1)
	}
	s.commit(next, !isPod && next.GetDeletionTimestamp() != nil && len(next.GetFinalizers()) == 0)
}

// delete honours finalizers, and the grace of a pod that is on a node.
func (s *store) delete(object client.Object, graceSeconds *int64) {
	ends := s.clock.Now()
	pod, isPod := object.(*corev1.Pod)
	if isPod && pod.Spec.NodeName != "" {
		if graceSeconds == nil {
			graceSeconds = pod.Spec.TerminationGracePeriodSeconds
		}
		ends = ends.Add(time.Duration(*graceSeconds) * time.Second)
	}
	switch deleted := object.GetDeletionTimestamp(); {
	case len(object.GetFinalizers()) == 0 && !ends.After(s.clock.Now()):
		s.remove(object)
	case deleted == nil || ends.Before(deleted.Time):
		next := object.DeepCopyObject().(client.Object)
		next.SetDeletionTimestamp(&metav1.Time{Time: ends})
		next.SetGeneration(next.GetGeneration() + 1)
		s.commit(next, false)
	}
}

// remove takes an object away at once, whatever its finalizers.
func (s *store) remove(object client.Object) {
	if latest := s.get(reflect.TypeOf(object), object.GetName()); latest != nil {
		s.commit(latest.DeepCopyObject().(client.Object), true)
	}
}

func (s *store) commit(object client.Object, removed bool) {
	s.version++
	object.SetResourceVersion(strconv.Itoa(s.version))
	c := change{at: s.clock.Now(), version: s.version, object: object, removed: removed}
	t := s.table(reflect.TypeOf(object))
	if t.lent {
		t.objects, t.lent = slices.Clone(t.objects), false
	}
	t.objects, c.old = enter(t.objects, object, removed)
	t.history = append(t.history, c)
	s.observe(c)
}

func field(object client.Object, name string) reflect.Value {
	return reflect.ValueOf(object).Elem().FieldByName(name)
}

func kindOf(object client.Object) string { return reflect.TypeOf(object).Elem().Name() }
