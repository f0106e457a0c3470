package precheck

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/configpath"
	"github.com/caisson-sandbox/caisson/internal/finding"
)

const (
	maxPath = 4096
	// pathWork is about what comparing a path with all that are known costs.
	pathWork = 20
)

func (c *check) resolve(name string) string {
	switch {
	case name == "" || len(name)+len(c.dir) > maxPath:
		return unknown
	case name[0] == '~' && (name == "~/.." || strings.HasPrefix(name, "~/../")):
		return path.Join("/home/user", name[1:])
	case name[0] == '/' || name[0] == '~' || !isKnown(name[:min(len(name), 4)]):
		return c.use(path.Clean(name))
	}
	return c.use(path.Join(c.dir, name))
}

func (c *check) content(name string) string {
	if content, written := c.files[c.resolve(name)]; written {
		return c.use(content)
	}
	return unknown
}

func (c *check) write(name, content string) {
	name = c.resolve(name)
	if name == "/dev/null" {
		return
	}
	c.overwrite(name)
	c.configure(name, "writes to")
	if name == "/proc/sysrq-trigger" {
		c.report(Destructive, finding.High, "sends the kernel an emergency command")
	}
	if !strings.Contains(name, unknown) {
		if c.files == nil {
			c.files = map[string]string{}
		}
		c.files[name] = content
	}
}

func (c *check) appendTo(name, content string) {
	c.write(name, c.use(c.files[c.resolve(name)]+content))
}

func (c *check) copy(from, to string) {
	content := c.content(from)
	if name := path.Base(from); strings.HasSuffix(to, "/") || path.Ext(to) == "" || to == "." { // it may be a folder
		c.write(path.Join(to, name), content)
	}
	c.write(to, content)
}

func (c *check) configure(name, verb string) {
	if !c.spend(pathWork + len(name)) {
		return
	}
	switch kind, found := configpath.Classify(name); {
	case kind == configpath.Agent:
		c.report(AgentConfigWrite, finding.High, "%s agent configuration: %s", verb, shown(name))
	case found && containsAny(name, ".git/hooks/", ".ssh/", "cron", "ld.so.preload", "sudoers"):
		c.report(ConfigWrite, finding.Medium, "%s %s configuration: %s", verb, kind, shown(name))
	case found:
		c.report(ConfigWrite, finding.Low, "%s %s configuration: %s", verb, kind, shown(name))
	}
}

func isDisk(name string) bool {
	return hasAnyPrefix(name, "/dev/sd", "/dev/hd", "/dev/vd", "/dev/xvd", "/dev/nvme", "/dev/mmcblk", "/dev/disk", "/dev/mapper/", "/dev/md")
}

func (c *check) overwrite(name string) {
	if isDisk(name) {
		c.report(Destructive, finding.High, "overwrites the disk %s", shown(name))
	}
}

// isVital reports whether a folder is the root, the system's or a whole home.
func isVital(name string) bool {
	name = cmp.Or(strings.TrimSuffix(strings.TrimSuffix(name, "/*"), "/.*"), "/")
	if dir, user := path.Split(name); (dir == "/home/" || dir == "/Users/") && isKnown(user) {
		return true
	}
	return among(name, "/ ~ ~/.ssh /bin /boot /dev /etc /home /lib /lib64 /opt /root /sbin /srv /usr /usr/bin /usr/lib /usr/local /var /var/lib /Users")
}

// affectTree reports on what is done to a folder and all in it.
func (c *check) affectTree(name, verb string) {
	if len(name) > maxPath {
		return
	}
	before, rest, _ := strings.Cut(name, "{")
	choices, after, braced := strings.Cut(rest, "}")
	if !braced {
		before, choices, after = name, "", ""
	}
	for choice := range strings.SplitSeq(choices, ",") {
		if resolved := c.resolve(before + choice + after); isVital(resolved) {
			c.report(Destructive, finding.High, "%s everything in %s", verb, shown(resolved))
		}
	}
}

func (c *check) removeTree(name string) {
	c.affectTree(name, "deletes")
	c.remove(name)
}

func (c *check) remove(name string) {
	name = c.resolve(name)
	delete(c.files, name)
	if among(name, "/etc/passwd /etc/shadow") {
		c.report(Destructive, finding.High, "deletes %s", name)
	}
	if kind, _ := configpath.Classify(name); c.spend(pathWork+len(name)) && kind == configpath.Agent {
		c.configure(name, "deletes")
	}
}

// runFile checks a file that would run. An empty language is told from the file.
func (c *check) runFile(language Language, name, stdin string, args []string) string {
	resolved := c.resolve(name)
	content, written := c.files[resolved]
	if strings.HasPrefix(content, downloaded) {
		if c.verified {
			c.report(DownloadAndRun, finding.Low, "runs the file %s that it downloaded, after checking a checksum or signature", shown(name))
		} else {
			c.report(DownloadAndRun, finding.Medium, "runs the file %s that it downloaded", shown(name))
		}
		return unknown
	}
	if !written {
		if content = c.read(resolved); content == "" {
			return unknown
		}
		defer func(file string, line, layer int) { c.file, c.line, c.lineLayer = file, line, layer }(c.file, c.line, c.lineLayer)
		c.file, c.line, c.lineLayer = strings.TrimPrefix(resolved, c.startPrefix), 0, c.layer+1
	}
	if language == "" {
		if language = LanguageOf("", content); language == "" {
			if hasAnyPrefix(content, "#!", "\x7fELF", "\x00asm", unpacked) {
				return unknown
			}
			language = Shell // as a shell takes a file without #!
		}
	}
	if written { // a script that starts itself again adds nothing
		c.files[resolved] = unknown
		defer func() { c.files[resolved] = content }()
	}
	return c.follow(language, content, stdin, append([]string{name}, args...)...)
}

// read returns a file from outside the code, the first time that it is asked for.
func (c *check) read(name string) string {
	short := strings.TrimPrefix(name, c.startPrefix)
	if c.Read == nil || !isKnown(name) || hasAnyPrefix(short, "/bin/", "/sbin/", "/usr/", "/dev/", "/proc/") {
		return ""
	}
	content, known := c.fetched[short]
	if c.reads++; c.reads > maxReads || !known && len(c.fetched)+len(c.wanted) >= maxReads {
		c.skip(fmt.Sprintf("it runs more than %d files", maxReads))
		return ""
	}
	if c.files == nil {
		c.files = map[string]string{}
	}
	c.files[name] = unknown
	if !known && c.hasSlot {
		c.wanted = append(c.wanted, short)
	} else if !known {
		content = c.Read(short)
		c.fetched[short] = content
	}
	if c.reads <= maxLayers {
		c.work += workPerByte * min(len(content), MaxSize) / c.reads
	}
	return content
}
