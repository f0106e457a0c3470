package verify

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/node"
)

// readText returns a file of the host's kernel. One that it lacks is empty.
func readText(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// fieldsOf reads a process's status file.
func fieldsOf(status string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(status) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}

func statusOf(pid int) map[string]string {
	return fieldsOf(readText(fmt.Sprintf("/proc/%d/status", pid)))
}

func isAlive(pid int) bool {
	state := statusOf(pid)["State"]
	return state != "" && state[0] != 'Z' && state[0] != 'X'
}

// mainProcess returns the one that a machine lives and dies with.
func (t *trial) mainProcess(machine node.Inspection) []int {
	pid, err := strconv.Atoi(readText(machine.PIDFile()))
	t.require(err == nil && isAlive(pid), "the sandbox's process is not to be found on the host")
	return []int{pid}
}

func isZero(hexDigits string) bool { return hexDigits != "" && strings.Trim(hexDigits, "0") == "" }
