package policy

import "fmt"

// Trace says which of a guest's system calls are recorded.
type Trace string

// The default is programs, changes to files, connections, mounts and rare, dangerous calls, on the tiers that can.
const (
	TraceDefault Trace = ""
	TraceAll     Trace = "all"
	TraceOff     Trace = "off"
)

func parseTrace(text string) (Trace, error) {
	switch text {
	case "default":
		return TraceDefault, nil
	case string(TraceAll), string(TraceOff):
		return Trace(text), nil
	}
	return "", fmt.Errorf("%q is none of default, all and off", text)
}
