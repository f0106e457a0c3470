package policy

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

const maxFileSize = MiB

var profileName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// Load reads a policy file. An empty path gives the default policy.
func Load(path string) (*Policy, error) {
	if path == "" {
		return Default(), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the policy: %w", err)
	}
	defer file.Close()
	source, err := io.ReadAll(io.LimitReader(file, int64(maxFileSize)+1))
	if err != nil {
		return nil, fmt.Errorf("reading the policy: %w", err)
	}
	policy, err := Parse(source)
	if err != nil {
		return nil, locate(path, err)
	}
	policy.Digest = digestOf(source)
	if policy.File, err = filepath.Abs(path); err != nil {
		return nil, fmt.Errorf("reading the policy: %w", err)
	}
	policy.resolvePaths(filepath.Dir(policy.File))
	return policy, nil
}

// resolvePaths has relative paths start from the policy file's folder. That is absolute,
// so that a reload finds the same ones however the file was first named.
func (p *Policy) resolvePaths(dir string) {
	files := []*string{&p.Outside.CAFile, &p.Classifier.TokenFile, &p.MCP.Config, &p.MCP.Lock}
	if oidc := p.Console.OIDC; oidc != nil {
		files = append(files, &oidc.SecretFile)
	}
	for i := range p.Audit.Sinks {
		sink := &p.Audit.Sinks[i]
		if files = append(files, &sink.HeadersFile); sink.Kind == FileSink {
			files = append(files, &sink.Target)
		}
	}
	for _, file := range files {
		if *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(dir, *file)
		}
	}
}

func digestOf(source []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(source)) }

// Parse reads the text of a policy file. Its errors name their line.
func Parse(source []byte) (*Policy, error) {
	root, err := parseDocument(source)
	if err != nil {
		return nil, err
	}
	p := Default()
	var version string
	var defaultAt value
	err = fields(map[string]reader{
		"version":    scalar(&version, checkVersion),
		"profiles":   p.readProfiles,
		"network":    p.Outside.reader(),
		"approvals":  p.Approvals.reader(),
		"alerts":     p.Alerts.reader(),
		"console":    p.Console.reader(),
		"audit":      p.Audit.reader(),
		"images":     p.Images.reader(),
		"workspaces": p.Workspaces.reader(),
		"volumes":    p.Volumes.reader(),
		"runtimes":   p.Runtimes.reader(),
		"tiers":      p.Tiers.reader(),
		"mcp":        p.MCP.reader(),
		"classifier": p.Classifier.reader(),
		"default_profile": func(v value) error {
			defaultAt = v
			return scalar(&p.defaultProfile, text)(v)
		},
	})(root)
	if err != nil {
		return nil, err
	}
	if version == "" {
		return nil, root.errorf("the file needs the line \"version: 1\"")
	}
	if _, known := p.profiles[p.defaultProfile]; !known && defaultAt.node != nil {
		return nil, defaultAt.errorf("there is no profile %q: the policy has %s", p.defaultProfile, p.names())
	}
	if _, known := p.profiles[Standard]; !known && p.defaultProfile == "" {
		return nil, root.errorf("%s is disabled, so the file needs a default_profile", Standard)
	}
	if err := cmp.Or(p.MCP.checkProfiles(p), p.checkAlerts(), p.checkClassifier(root), p.checkSinks(), p.checkPeople(), p.checkImages()); err != nil {
		return nil, err
	}
	return p, nil
}

func parseDocument(source []byte) (value, error) {
	if Size(len(source)) > maxFileSize {
		return value{}, fmt.Errorf("the file is larger than %v", maxFileSize)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(source))
	var root *yaml.Node
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return value{}, errors.New("the file is empty: it needs at least the line \"version: 1\"")
		case errors.Is(err, io.EOF):
			budget := maxNodes
			return value{node: root, budget: &budget}, nil
		case err != nil:
			return value{}, explainSyntax(source, err)
		case document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return value{}, &lineError{document.Line, "a second document starts here, and a policy is one"}
		default:
			root = document.Content[0]
		}
	}
}

func checkVersion(version string) (string, error) {
	if version != "1" && version != "1.0" {
		return "", fmt.Errorf("this Caisson reads version 1, not %q", version)
	}
	return version, nil
}

func (p *Policy) readProfiles(v value) error {
	entries, err := v.entries()
	for _, e := range entries {
		if !profileName.MatchString(e.name) {
			return e.key.errorf("%q is not a profile name: use up to 63 letters, digits, dots, dashes and underscores", e.name)
		}
		profile, err := startingPoint(e)
		if err != nil {
			return err
		}
		var disabled bool
		if err := profile.reader(&disabled)(e.value); err != nil {
			return err
		}
		if p.profiles[e.name] = profile; disabled {
			delete(p.profiles, e.name)
		}
	}
	return err
}

// startingPoint returns the built-in profile that an entry changes or extends.
func startingPoint(e entry) (Profile, error) {
	builtIn := Default().profiles
	profile, changesBuiltIn := builtIn[e.name]
	if !changesBuiltIn {
		profile = builtIn[Standard]
	}
	keys, err := e.value.entries()
	if i := slices.IndexFunc(keys, func(key entry) bool { return key.name == "extends" }); i >= 0 {
		err = scalar(&profile, func(name string) (Profile, error) {
			if base, known := builtIn[name]; known {
				return base, nil
			}
			return Profile{}, fmt.Errorf("%q is none of %s, %s and %s", name, Standard, Strict, Hostile)
		})(keys[i].value)
	}
	if !changesBuiltIn {
		// A new profile's limits are its ceiling, unless it states another.
		profile.maxCPUs, profile.maxMemory = 0, 0
	}
	profile.Name, profile.inFile = e.name, true
	return profile, err
}

func (p *Profile) reader(disabled *bool) reader {
	var maxAt value
	var listsTiers bool
	var maxCPUs float64
	var maxMemory Size
	readFields := fields(map[string]reader{
		"extends":  func(value) error { return nil }, // see startingPoint
		"disabled": scalar(disabled, boolean),
		"tier":     scalar(&p.Tier, parseTier),
		"tiers": func(v value) error {
			p.otherTiers, listsTiers = nil, true
			return list(&p.otherTiers, parseTier)(v)
		},
		"root":            scalar(&p.ReadOnlyRoot, either("writable", "read-only")),
		"sudo":            scalar(&p.Sudo, boolean),
		"exec_tmp":        scalar(&p.ExecTmp, boolean),
		"out_of_memory":   scalar(&p.OOMKillsSandbox, either("kill-process", "kill-sandbox")),
		"hibernate_after": scalar(&p.HibernateAfter, parseHibernation),
		"alerts":          p.readAlerts,
		"trace":           scalar(&p.Trace, parseTrace),
		"await_sink":      scalar(&p.AwaitSink, boolean),
		"precheck":        scalar(&p.Precheck, parsePrecheck),
		"egress":          p.Egress.reader(),
		"guard":           p.Guard.reader(),
		"private":         scalar(&p.Private, boolean),
		"limits": fields(map[string]reader{
			"cpus":      scalar(&p.Limits.CPUs, ParseCPUs),
			"memory":    scalar(&p.Limits.Memory, ParseMemory),
			"disk":      scalar(&p.Limits.Disk, diskRange.parse(ParseSize)),
			"output":    scalar(&p.Limits.Output, outputRange.parse(ParseSize)),
			"processes": scalar(&p.Limits.Processes, processRange.parse(parseCount)),
			"lifetime":  scalar(&p.Limits.Lifetime, lifetimeRange.parse(ParseDuration)),
		}),
		"max": func(v value) error {
			maxAt = v
			return fields(map[string]reader{"cpus": scalar(&maxCPUs, ParseCPUs), "memory": scalar(&maxMemory, ParseMemory)})(v)
		},
	})
	return func(v value) error {
		inherited, inheritedTier := p.Limits, p.Tier
		p.Limits.CPUs, p.Limits.Memory = 0, 0 // zero unless the file states them
		if err := readFields(v); err != nil {
			return err
		}
		if p.Tier != inheritedTier && !listsTiers {
			p.otherTiers = nil // one who names a tier means that one
		}
		if !applyMax(&p.maxCPUs, &p.Limits.CPUs, maxCPUs, inherited.CPUs) {
			return maxAt.errorf("cpus is %v, below the %v of limits.cpus", maxCPUs, p.Limits.CPUs)
		}
		if !applyMax(&p.maxMemory, &p.Limits.Memory, maxMemory, inherited.Memory) {
			return maxAt.errorf("memory is %v, below the %v of limits.memory", maxMemory, p.Limits.Memory)
		}
		return nil
	}
}

// applyMax sets a stated ceiling, which pulls an inherited limit down with it.
// It reports false if the file also states a limit above the ceiling.
func applyMax[T float64 | Size](ceiling, limit *T, stated, inherited T) bool {
	if stated != 0 {
		*ceiling, inherited = stated, min(inherited, stated)
	}
	*limit = cmp.Or(*limit, inherited)
	return stated == 0 || *limit <= stated
}

func parseTier(tier string) (string, error) {
	if !slices.Contains(TierNames, tier) {
		return "", fmt.Errorf("there is no tier %q: Caisson has %s", tier, strings.Join(TierNames, ", "))
	}
	return tier, nil
}

func parseHibernation(text string) (time.Duration, error) {
	if text == "never" {
		return 0, nil
	}
	wait, err := lifetimeRange.parse(ParseDuration)(text)
	if err != nil {
		return 0, fmt.Errorf("%w; \"never\" turns hibernation off", err)
	}
	return wait, nil
}
