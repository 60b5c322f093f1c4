package document

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/berth-autoscaler/berth/pkg/internal/spelling"
)

// maxUnknownFields is how many are looked into in one object.
const maxUnknownFields = 20

func (d *decoder) unknownField(key, value *yaml.Node, in reflect.Type) error {
	vital, stored := d.strict && d.path[0].key.Value == "spec", d.stored
	if !vital && (stored || value.Anchor != "") { // people keep what they reuse under a key of their own
		return nil
	}
	if d.warnings++; d.warnings > maxUnknownFields && (stored || !vital) {
		return nil
	}
	hint := spelling.Hint(key.Value, slices.Sorted(maps.Keys(fieldsOf(in))))
	if hint == "" && d.path[0].key.Value != "status" {
		if place := findField(d.root, key.Value); place != "" {
			hint = fmt.Sprintf("; does it belong at %s?", place)
		}
	}
	err := d.errorf(key, "unknown field%s", hint)
	if !stored && (vital || hint != "") {
		return err
	}
	d.doc.source.warn(err.Error())
	return nil
}

// findField returns the shortest path to a field of that name outside the status, or "".
func findField(root reflect.Type, name string) string {
	type place struct {
		path string
		t    reflect.Type
	}
	seen := map[reflect.Type]bool{}
	for queue := []place{{"", root}}; len(queue) > 0; queue = queue[1:] {
		path, t := queue[0].path, queue[0].t
		for ; t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice; t = t.Elem() {
			if t.Kind() == reflect.Slice {
				path += "[]"
			}
		}
		if t.Kind() != reflect.Struct || seen[t] || path == ".status" {
			continue
		}
		seen[t] = true
		fields := fieldsOf(t)
		if fields[name] != nil {
			return (path + "." + name)[1:]
		}
		for _, field := range slices.Sorted(maps.Keys(fields)) {
			queue = append(queue, place{path + "." + field, t.FieldByIndex(fields[field]).Type})
		}
	}
	return ""
}

var fieldCache sync.Map

// fieldsOf maps a struct's JSON names to its fields. Those of embedded structs count unless it has its own.
func fieldsOf(t reflect.Type) map[string][]int {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string][]int)
	}
	fields := map[string][]int{}
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct:
			for inner, index := range fieldsOf(field.Type) {
				if fields[inner] == nil {
					fields[inner] = slices.Concat(field.Index, index)
				}
			}
		case name != "" && name != "-":
			fields[name] = field.Index
		}
	}
	fieldCache.Store(t, fields)
	return fields
}
