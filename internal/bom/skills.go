package bom

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/skill"
)

// AddSkills lists the skills in or below some folders as they are now, and whether they are as pinned.
func (b *Bill) AddSkills(folders []string, pins skill.Pins) error {
	dirs, err := skill.Find(folders...)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		s, err := skill.Read(dir, nil)
		if err != nil {
			return err
		}
		listed := b.addSkill(s.Title(), s.Pin())
		listed.Version, listed.Description, listed.Licenses = clip(s.Version), clip(s.Description), licensed(s.License)
		addProperty(&listed.Properties, "folder", pins.Key(dir))
		addProperty(&listed.Properties, "pinned", fmt.Sprint(pins.Skills[pins.Key(dir)].Digest == s.Digest))
		addProperty(&listed.Properties, "allowed-tools", clip(strings.Join(s.AllowedTools, " ")))
		for _, f := range s.Files {
			if f.Leaves {
				b.Gap("skill %s: what its link %s leads to is not listed", listed.Name, clip(f.Path))
			}
		}
	}
	return nil
}

// AddPinnedSkills lists the skills of a lock file as they were pinned.
func (b *Bill) AddPinnedSkills(pins skill.Pins) {
	for _, folder := range slices.Sorted(maps.Keys(pins.Skills)) {
		listed := b.addSkill(path.Base(folder), pins.Skills[folder])
		addProperty(&listed.Properties, "folder", folder)
		addProperty(&listed.Properties, "pinned", "true")
	}
}

func (b *Bill) addSkill(name string, pin lockfile.Skill) *cdx.Component {
	name = clip(name)
	ref := b.unusedRef("skill:" + name)
	listed := b.add(root, cdx.Component{BOMRef: ref, Type: cdx.ComponentTypeApplication, Group: "skill", Name: name, Hashes: hashes(pin.Digest)})
	for _, file := range slices.Sorted(maps.Keys(pin.Files)) {
		component := cdx.Component{BOMRef: b.unusedRef(ref + "/" + file), Type: cdx.ComponentTypeFile, Name: file, Hashes: hashes(pin.Files[file])}
		if target, isLink := strings.CutPrefix(pin.Files[file], "link:"); isLink {
			component.Properties = properties("link", target)
		}
		b.add(ref, component)
	}
	return listed
}
