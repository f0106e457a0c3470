//go:build !linux

package cgroup

import "errors"

var errNoCgroups = errors.New("only Linux has cgroups")

// Claim finds every controller missing.
func Claim() *Parent {
	p := &Parent{Missing: map[Controller]error{}}
	for _, c := range controllers {
		p.Missing[c] = errNoCgroups
	}
	return p
}

func readFile(_, _ string) (string, error) { return "", errNoCgroups }
func writeFile(_, _, _ string) error       { return errNoCgroups }
func (*Group) kill(string)                 {}
