package e2b

import (
	"fmt"
	"strings"
)

// ExplainMissing is what a model reads of the system calls that its code made in vain.
// Nothing shows whether the code needed them, or which process made them.
func ExplainMissing(calls []string) string {
	noun := "call"
	if len(calls) > 1 {
		noun = "calls"
	}
	return fmt.Sprintf("gVisor lacks the system %s %s, which may be why the code failed; "+
		"the tier microvm has a whole Linux kernel (metadata caisson.tier, or --tier)", noun, strings.Join(calls, ", "))
}
