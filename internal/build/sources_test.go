package build

import (
	"slices"
	"strings"
	"testing"
)

func TestSourcesAreKnownWithoutBuilding(t *testing.T) {
	for text, want := range map[string][]string{
		"FROM a\nFROM b\nCOPY --from=a x y\nCOPY x y":             {"a", "b"},
		"ARG GIVEN=no\nARG TAG=1\nFROM template/$GIVEN:${TAG}":    {"template/yes:1"},
		"ARG A=x\nFROM a\nARG A\nARG B=y\nCOPY --from=$A$B /x /y": {"a", "xy"},
		"FROM a\nFROM ${\nFROM b":                                 {"a"},
		"NONSENSE":                                                nil,
		strings.Repeat("FROM a\n", maxForeseen) + "FROM b":        {"a"},
	} {
		if got := (DockerfileRequest{Text: text, Args: map[string]string{"GIVEN": "yes"}}).Sources(); !slices.Equal(got, want) {
			t.Errorf("%.60q: got %q, want %q", text, got, want)
		}
	}
}
