package control

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Choices travel as metadata, so that the stock SDKs can make them.
const (
	ChoiceProfile = "caisson.profile"
	ChoiceTier    = "caisson.tier"
	ChoiceCPUs    = "caisson.cpus"
	ChoiceMemory  = "caisson.memory"
	ChoiceRecord  = "caisson.record"
	ChoiceReplay  = "caisson.replay"
	// These two give a sandbox the marks of the three-way rule.
	ChoicePrivate   = "caisson.private"
	ChoiceUntrusted = "caisson.untrusted"
	// ChoiceDeterministic fixes clocks and randomness, on the tier that can.
	ChoiceDeterministic = "caisson.deterministic"
	// ChoiceOneShot marks the sandbox of a caisson run.
	ChoiceOneShot = "caisson.one-shot"
)

const (
	choicePrefix = "caisson."
	maxMetadata  = 64 * policy.KiB
	maxEnv       = 512 * policy.KiB
	// maxVariable is Linux's own limit on one name and value.
	maxVariable = 128*policy.KiB - 2
)

// admit checks a request, and returns the profile that it gets.
func (c *Control) admit(by Principal, request CreateRequest, from origin) (policy.Profile, error) {
	if err := checkLifecycle(request); err != nil {
		return policy.Profile{}, err
	}
	if err := checkEnv(request.Env); err != nil {
		return policy.Profile{}, err
	}
	if sizeOf(request.Metadata) > maxMetadata {
		return policy.Profile{}, fault.New(fault.TooLarge, "the metadata is larger than %v", maxMetadata)
	}
	asked := policy.Request{CPUs: request.CPUs, Memory: request.Memory, Timeout: request.Timeout, Operator: by.IsOperator()}
	for name, value := range request.Metadata {
		if err := applyChoice(&asked, name, value); err != nil {
			return policy.Profile{}, err
		}
	}
	if from.capture != nil {
		if err := by.checkProfile(cmp.Or(asked.Profile, from.profile.Name)); err != nil {
			return policy.Profile{}, err
		}
		return c.policy().ResolveCopy(asked, from.profile)
	}
	asked.UsualCPUs, asked.UsualMemory = from.template.CPUs, policy.Size(from.template.Memory)
	return c.resolveFor(by, asked)
}

func applyChoice(asked *policy.Request, name, value string) (err error) {
	switch name {
	case ChoiceProfile:
		asked.Profile = value
	case ChoiceTier:
		asked.Tier = value
	case ChoiceCPUs:
		asked.CPUs, err = policy.ParseCPUs(value)
	case ChoiceMemory:
		asked.Memory, err = policy.ParseMemory(value)
	case ChoiceRecord, ChoiceReplay: // see openTape
	case ChoiceDeterministic, ChoicePrivate, ChoiceUntrusted:
		if value != "true" && value != "false" {
			return fault.New(fault.Invalid, "%s is true or false, not %.64q", name, value)
		}
	case ChoiceOneShot:
		asked.OneShot = value == "true"
	default:
		// A choice that is mistyped or not supported must not pass for one that was made.
		if strings.HasPrefix(name, choicePrefix) {
			return fault.New(fault.Invalid, "the metadata key %.128q is no choice that this server knows; it has %s",
				name, strings.Join([]string{
					ChoiceProfile, ChoiceTier, ChoiceCPUs, ChoiceMemory, ChoicePrivate, ChoiceUntrusted, ChoiceRecord, ChoiceReplay, ChoiceDeterministic,
				}, ", "))
		}
	}
	if err != nil {
		return fault.New(fault.Invalid, "%s: %v", name, err)
	}
	return nil
}

func checkEnv(env map[string]string) error {
	if sizeOf(env) > maxEnv {
		return fault.New(fault.TooLarge, "the environment variables are larger than %v", maxEnv)
	}
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return fault.New(fault.Invalid, "the environment variable %.128q has an empty name, an = in its name, or a NUL", name)
		}
		if policy.Size(len(name)+len(value)) > maxVariable {
			return fault.New(fault.TooLarge, "the environment variable %.128q is larger than 128KiB", name)
		}
	}
	return nil
}

func sizeOf(pairs map[string]string) (size policy.Size) {
	for name, value := range pairs {
		size += policy.Size(len(name) + len(value) + 2)
	}
	return size
}

// envNames is what is recorded of variables, whose values are often secret.
func envNames(env map[string]string) []string { return slices.Sorted(maps.Keys(env)) }

func checkLifecycle(request CreateRequest) error {
	switch lifecycle := request.Lifecycle; {
	case lifecycle.WakeFor > 0 && !lifecycle.PauseAtDeadline:
		return fault.New(fault.Invalid, "autoResume needs autoPause")
	case lifecycle.WakeFor > 0 && lifecycle.FilesOnly:
		return fault.New(fault.Invalid, "autoResume needs the sandbox's memory, so autoPauseMemory cannot be false")
	case lifecycle.PauseAtDeadline && request.Metadata[ChoiceOneShot] == "true":
		return errOneShot
	}
	return nil
}
