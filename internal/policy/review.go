package policy

import (
	"fmt"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

// Warnings lists what is valid in the file, but unlikely to do what was meant.
func (p *Policy) Warnings() (warnings []string) {
	for _, profile := range p.Profiles() {
		rules := profile.Egress.Allow
		// takeAll has the places of the rules so far that have neither methods nor paths.
		takeAll := map[netaddr.Pattern][]int{}
		for i, rule := range rules {
			warning := rule.review()
			if first := rule.firstToTake(rules, takeAll); warning == "" && first < i {
				warning = fmt.Sprintf("it never applies, because %s comes first and takes all that it would", rules[first].Name)
			}
			if warning != "" {
				warnings = append(warnings, rule.Name+": "+warning)
			}
			if rule.Methods == nil && rule.Paths == nil {
				takeAll[rule.Host] = append(takeAll[rule.Host], i)
			}
		}
	}
	return warnings
}

func (r *Rule) review() string {
	switch class := rangeClass(r.Host); {
	case class == netaddr.Forbidden:
		return fmt.Sprintf("%s is a metadata, link-local or reserved address, which no rule can open", r.Host)
	case class == netaddr.Private && !r.Private:
		return fmt.Sprintf("%s is private, so the rule allows nothing without private: true", r.Host)
	case r.Host.IsBlanket() && r.Private:
		return "it opens every private network, and this host's own services"
	case len(r.Ports) == 0 || r.Methods != nil && len(r.Methods) == 0 || r.Paths != nil && len(r.Paths) == 0:
		return "it has an empty list, and so allows nothing"
	}
	for _, method := range r.AskMethods {
		if r.Methods != nil && !slices.Contains(r.Methods, method) {
			return fmt.Sprintf("ask names %s, which methods does not allow, so it is refused rather than held", method)
		}
	}
	return ""
}

// firstToTake returns the first of those places whose rule has all of its hosts and ports, or len(rules).
func (r *Rule) firstToTake(rules []Rule, places map[netaddr.Pattern][]int) int {
	first := len(rules)
	for _, pattern := range r.Host.Covering() {
		for _, i := range places[pattern] {
			if !slices.ContainsFunc(r.Ports, func(port uint16) bool { return !slices.Contains(rules[i].Ports, port) }) {
				first = min(first, i)
				break
			}
		}
	}
	return first
}
