package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var keysHere = regexp.MustCompile(`unknown key "not-a-key" \(the keys here are ([^)]*)\)`)

// keysBelow asks the parser for the keys at a place, which is a file with %s
// for the place's value, and for all below those. It returns their paths.
func keysBelow(path, place string) (paths []string) {
	// A value has keys, or is a list of such values, or gives them names.
	for _, shape := range []string{"%s", "[%s]", "{a: %s}", "{a: [%s]}", "{a: {a: %s}}"} {
		inner := fmt.Sprintf(place, shape)
		_, err := Parse(fmt.Appendf(nil, inner, "{not-a-key: 1}"))
		if listed := keysHere.FindStringSubmatch(fmt.Sprint(err)); listed != nil {
			for key := range strings.SplitSeq(listed[1], ", ") {
				paths = append(paths, path+key)
				paths = append(paths, keysBelow(path+key+".", fmt.Sprintf(inner, "{"+key+": %s}"))...)
			}
			break
		}
	}
	return paths
}

// policyReference returns the words in code of docs/policy.md, and of the pages that it links.
func policyReference(t *testing.T) []string {
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join("../../docs", name))
		if err != nil {
			t.Error(err)
		}
		return string(text)
	}
	text := read("policy.md")
	for _, link := range regexp.MustCompile(`\]\(([\w/-]+\.md)`).FindAllStringSubmatch(text, -1) {
		text += read(link[1])
	}
	code := regexp.MustCompile("(?s)```.*?```|`[^`]*`").FindAllString(text, -1)
	return regexp.MustCompile(`[\w-]+`).FindAllString(strings.Join(code, " "), -1)
}

func TestTheReferenceNamesEveryKey(t *testing.T) {
	paths, words := keysBelow("", "%s"), policyReference(t)
	for _, deep := range []string{"profiles.egress.allow.methods", "audit.sinks.file", "workspaces.repositories.path"} {
		if !slices.Contains(paths, deep) {
			t.Errorf("the parser did not give away %s", deep)
		}
	}
	for _, path := range paths {
		if !slices.Contains(words, path[strings.LastIndex(path, ".")+1:]) {
			t.Errorf("neither docs/policy.md nor a page that it links names %s", path)
		}
	}
}
