package bom

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	cdx "github.com/CycloneDX/cyclonedx-go"
)

// maxPlaces is how many of a package's copies are named.
const maxPlaces = 8

// pkg is an installed package. All of it was written by whoever made the image.
type pkg struct {
	// ecosystem is a package URL's type.
	ecosystem, name, version string
	// vendor, distro, arch and source are those of a system's package.
	vendor, distro, arch, source string
	license, digest, place       string
}

var separators = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[-_.]+`) })

func (p pkg) url() string {
	namespace, name := p.vendor, p.name
	switch scope, rest, scoped := strings.Cut(name, "/"); {
	case p.ecosystem == "pypi":
		name = separators().ReplaceAllString(strings.ToLower(name), "-")
	case p.ecosystem == "npm" && scoped && scope != "" && rest != "":
		namespace, name = scope, rest
	}
	url := "pkg:" + escape(p.ecosystem) + "/"
	if namespace != "" {
		url += escape(namespace) + "/"
	}
	if url += escape(name); p.version != "" {
		url += "@" + escape(p.version)
	}
	separator := "?"
	for qualifier := range slices.Chunk([]string{"arch", p.arch, "distro", p.distro, "upstream", p.source}, 2) {
		if qualifier[1] != "" {
			url, separator = url+separator+qualifier[0]+"="+escape(qualifier[1]), "&"
		}
	}
	return url
}

// escape leaves the characters that the specification of package URLs does.
func escape(text string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte(".-_~:", b) >= 0 {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", b)
		}
	}
	return escaped.String()
}

func (b *Bill) addPackage(parent string, p pkg) {
	p.name, p.version, p.arch, p.source = clip(p.name), clip(p.version), clip(p.arch), clip(p.source)
	if p.name == "" {
		return
	}
	url := p.url()
	component := b.add(parent, cdx.Component{
		BOMRef: url, PackageURL: url, Type: cdx.ComponentTypeLibrary, Name: p.name, Version: p.version,
	})
	component.Licenses, component.Hashes = cmp.Or(component.Licenses, licensed(p.license)), cmp.Or(component.Hashes, hashes(p.digest))
	if p.place == "" {
		return
	}
	if component.Evidence = cmp.Or(component.Evidence, new(cdx.Evidence)); len(items(component.Evidence.Occurrences)) < maxPlaces {
		addOnce(&component.Evidence.Occurrences, cdx.EvidenceOccurrence{Location: clip(p.place)})
	}
}
