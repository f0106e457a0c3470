package policy

// WithProfiles returns a copy of the policy that has only these profiles. The first is its default.
func (p *Policy) WithProfiles(profiles ...Profile) *Policy {
	derived := *p
	derived.defaultProfile, derived.profiles = profiles[0].Name, map[string]Profile{}
	for _, profile := range profiles {
		derived.profiles[profile.Name] = profile
	}
	return &derived
}

// Ceiling returns the most that a caller may ask for.
func (p Profile) Ceiling() (cpus float64, memory Size) {
	return max(p.maxCPUs, p.Limits.CPUs), max(p.maxMemory, p.Limits.Memory)
}
