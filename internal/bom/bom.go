// Package bom makes a bill of materials in CycloneDX: templates with their
// packages, runtimes, MCP servers with their tools, skills, and the endpoints
// that a policy allows. It runs nothing that it lists.
package bom

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/google/uuid"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// MediaType is that of what Encode returns.
const MediaType = "application/vnd.cyclonedx+json"

// The parts of a bill.
const (
	Templates = "templates"
	Runtimes  = "runtimes"
	MCP       = "mcp"
	Skills    = "skills"
	Endpoints = "endpoints"
)

// Parts lists them all.
var Parts = []string{Templates, Runtimes, MCP, Skills, Endpoints}

// CheckParts returns those that are named, or all for none.
func CheckParts(parts []string) ([]string, error) {
	for _, part := range parts {
		if !slices.Contains(Parts, part) {
			return nil, fault.New(fault.Invalid, "a bill of materials has no part %.64q: it has %s", part, strings.Join(Parts, ", "))
		}
	}
	if len(parts) == 0 {
		return Parts, nil
	}
	return parts, nil
}

const (
	root        = "caisson"
	gapProperty = "caisson:gap"
)

// Bill is one that is being made. Each thing is in it once, under its reference.
type Bill struct {
	version    string
	components map[string]*cdx.Component
	services   map[string]*cdx.Service
	needs      map[string]map[string]bool
	// Gaps say what it should list, and does not.
	Gaps []string
}

// New returns an empty one, of that version of Caisson.
func New(version string) *Bill {
	return &Bill{version: version, components: map[string]*cdx.Component{}, services: map[string]*cdx.Service{}, needs: map[string]map[string]bool{}}
}

// Gap notes something that is missing.
func (b *Bill) Gap(format string, args ...any) {
	if gap := fmt.Sprintf(format, args...); !slices.Contains(b.Gaps, gap) {
		b.Gaps = append(b.Gaps, gap)
	}
}

func (b *Bill) need(parent, ref string) {
	if b.needs[parent] == nil {
		b.needs[parent] = map[string]bool{}
	}
	b.needs[parent][ref] = true
}

// add returns the component of that reference, which is the one given unless there is one already.
func (b *Bill) add(parent string, component cdx.Component) *cdx.Component {
	if b.need(parent, component.BOMRef); b.components[component.BOMRef] == nil {
		b.components[component.BOMRef] = &component
	}
	return b.components[component.BOMRef]
}

func (b *Bill) addService(parent string, service cdx.Service) *cdx.Service {
	if b.need(parent, service.BOMRef); b.services[service.BOMRef] == nil {
		b.services[service.BOMRef] = &service
	}
	return b.services[service.BOMRef]
}

// unusedRef tells apart things of one name from different files.
func (b *Bill) unusedRef(name string) string {
	ref := name
	for i := 2; b.components[ref] != nil || b.services[ref] != nil; i++ {
		ref = fmt.Sprint(name, "#", i)
	}
	return ref
}

// Encode returns it as JSON. Only its serial number and time differ between two of the same things.
func (b *Bill) Encode() ([]byte, error) {
	caisson := cdx.Component{Type: cdx.ComponentTypeApplication, Name: "caisson", Version: b.version}
	document, subject := cdx.NewBOM(), caisson
	subject.BOMRef, document.SerialNumber = root, uuid.New().URN()
	document.Metadata = &cdx.Metadata{
		Timestamp: time.Now().UTC().Format(time.RFC3339), Component: &subject, Tools: &cdx.ToolsChoice{Components: &[]cdx.Component{caisson}},
	}
	document.Components, document.Services = inOrder(b.components), inOrder(b.services)
	var dependencies []cdx.Dependency
	for _, ref := range slices.Sorted(maps.Keys(b.needs)) {
		dependencies = append(dependencies, cdx.Dependency{Ref: ref, Dependencies: new(slices.Sorted(maps.Keys(b.needs[ref])))})
	}
	document.Dependencies = listOf(dependencies)
	for _, gap := range b.Gaps {
		addProperty(&document.Metadata.Properties, "gap", gap)
		document.Compositions = &[]cdx.Composition{{Aggregate: cdx.CompositionAggregateIncomplete, Dependencies: &[]cdx.BOMReference{root}}}
	}
	var encoded bytes.Buffer
	// Not the newest version, which many tools do not read yet.
	err := cdx.NewBOMEncoder(&encoded, cdx.BOMFileFormatJSON).SetPretty(true).SetEscapeHTML(false).EncodeVersion(document, cdx.SpecVersion1_6)
	return encoded.Bytes(), err
}

// Decode reads what Encode has written, so that more can be added.
func Decode(encoded []byte) (*Bill, error) {
	var document cdx.BOM
	if err := json.Unmarshal(encoded, &document); err != nil || document.Metadata == nil || document.Metadata.Component == nil {
		return nil, fault.New(fault.Invalid, "the answer is no bill of materials of Caisson's")
	}
	b := New(document.Metadata.Component.Version)
	for _, component := range items(document.Components) {
		b.components[component.BOMRef] = &component
	}
	for _, service := range items(document.Services) {
		b.services[service.BOMRef] = &service
	}
	for _, dependency := range items(document.Dependencies) {
		for _, ref := range items(dependency.Dependencies) {
			b.need(dependency.Ref, ref)
		}
	}
	for _, property := range items(document.Metadata.Properties) {
		if property.Name == gapProperty {
			b.Gaps = append(b.Gaps, property.Value)
		}
	}
	return b, nil
}

func inOrder[T any](byRef map[string]*T) *[]T {
	var all []T
	for _, ref := range slices.Sorted(maps.Keys(byRef)) {
		all = append(all, *byRef[ref])
	}
	return listOf(all)
}

// listOf and items convert to and from the library's lists, which are nil when empty.
func listOf[T any](all []T) *[]T {
	if len(all) == 0 {
		return nil
	}
	return &all
}

func items[T any](list *[]T) []T { return *cmp.Or(list, new([]T)) }

func addOnce[T comparable](list **[]T, item T) {
	if all := items(*list); !slices.Contains(all, item) {
		*list = new(append(all, item))
	}
}

func addProperty(list **[]cdx.Property, name, value string) {
	if value != "" {
		addOnce(list, cdx.Property{Name: "caisson:" + name, Value: value})
	}
}

// properties takes names and values in turn, and leaves out the empty ones.
func properties(pairs ...string) (list *[]cdx.Property) {
	for pair := range slices.Chunk(pairs, 2) {
		addProperty(&list, pair[0], pair[1])
	}
	return list
}

var digestForm = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:(?:sha256:)?([0-9a-f]{64})|sha512:([0-9a-f]{128}))$`)
})

// hashes returns nothing for what is no digest.
func hashes(digest string) *[]cdx.Hash {
	switch found := digestForm().FindStringSubmatch(digest); {
	case found == nil:
		return nil
	case found[1] != "":
		return &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: found[1]}}
	default:
		return &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA512, Value: found[2]}}
	}
}

func licensed(name string) *cdx.Licenses {
	if name == "" {
		return nil
	}
	return &cdx.Licenses{{License: &cdx.License{Name: clip(name)}}}
}

// maxField bounds what others have written, below what the schema allows a version.
const maxField = 256

func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxField)], "") }

// Runtime is a tier's programs.
type Runtime struct {
	Tier, Name, Version string
	// Digest is what a policy pins it by, if it can.
	Digest string
	// Programs holds the SHA-256 of each.
	Programs map[string]string
}

// AddRuntime lists one.
func (b *Bill) AddRuntime(r Runtime) {
	ref := "runtime:" + r.Name
	b.add(root, cdx.Component{
		BOMRef: ref, Type: cdx.ComponentTypePlatform, Group: "runtime", Name: r.Name, Version: r.Version, Hashes: hashes(r.Digest),
		Properties: properties("tier", r.Tier), PackageURL: goModule(r.Name, r.Version),
	})
	for name, digest := range r.Programs {
		b.add(ref, cdx.Component{BOMRef: ref + "/" + name, Type: cdx.ComponentTypeFile, Name: name, Hashes: hashes(digest)})
	}
}

// goModule returns the package URL of a runtime that is built from one.
func goModule(name, version string) string {
	module := map[string]string{"gvisor": "gvisor.dev/gvisor", "runc": "github.com/opencontainers/runc", "wazero": "github.com/tetratelabs/wazero"}[name]
	if module == "" || version == "" {
		return ""
	}
	return "pkg:golang/" + module + "@" + escape(version)
}
