package server

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

const isolationTable = "../../test/teams/routes.yaml"

// collectPatterns walks a handler's fields, since a ServeMux has no method that lists its routes.
func collectPatterns(v reflect.Value, into map[string]bool) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		collectPatterns(v.Elem(), into)
	case reflect.Slice:
		for i := range v.Len() {
			collectPatterns(v.Index(i), into)
		}
	case reflect.Map:
		for entries := v.MapRange(); entries.Next(); {
			collectPatterns(entries.Value(), into)
		}
	case reflect.Struct:
		if v.Type().String() == "http.pattern" {
			into[v.FieldByName("str").String()] = true
			return
		}
		for i := range v.NumField() {
			collectPatterns(v.Field(i), into)
		}
	}
}

func TestEveryRouteHasARowInTheIsolationTable(t *testing.T) {
	text, err := os.ReadFile(isolationTable)
	testmain.Must(t, err)
	var rows map[string]any
	testmain.Must(t, yaml.Unmarshal(text, &rows))

	// Some routes are there only if the door has the part that serves them.
	door, served := httpio.Door{}, map[string]bool{}
	for _, part := range reflect.ValueOf(&door).Elem().Fields() {
		if part.Kind() == reflect.Pointer {
			part.Set(reflect.New(part.Type().Elem()))
		}
	}
	for _, handler := range []any{new(core).api(door), e2b.Daemon(door), e2b.Interpreter(door)} {
		collectPatterns(reflect.ValueOf(handler), served)
	}
	for _, pattern := range slices.Sorted(maps.Keys(served)) {
		if rows[pattern] == nil {
			t.Errorf("%q has no row in %s", pattern, isolationTable)
		}
	}
	for pattern := range rows {
		if !served[pattern] {
			t.Errorf("%s has a row for %q, which is no route", isolationTable, pattern)
		}
	}
}
