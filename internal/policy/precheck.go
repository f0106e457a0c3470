package policy

import (
	"fmt"
	"slices"
	"strings"
)

// Precheck is what becomes of code in which the check before running finds something.
type Precheck int

// The actions. The default is to record.
const (
	PrecheckRecord Precheck = iota
	PrecheckOff
	PrecheckAsk
	PrecheckBlock
)

var precheckNames = []string{"record", "off", "ask", "block"}

func (p Precheck) String() string { return precheckNames[p] }

func parsePrecheck(text string) (Precheck, error) {
	if i := slices.Index(precheckNames, strings.ToLower(text)); i >= 0 {
		return Precheck(i), nil
	}
	return 0, fmt.Errorf("%q is none of off, record, ask and block", text)
}
