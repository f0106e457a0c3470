package linux

import (
	"bytes"
	"fmt"
	"os"
)

// ProcSize returns in bytes a line of a file such as /proc/meminfo, or false.
func ProcSize(file, name string) (int64, bool) {
	text, _ := os.ReadFile(file) // then it has no such line
	_, rest, _ := bytes.Cut(text, []byte(name+":"))
	var kibibytes int64
	_, err := fmt.Sscan(string(rest[:min(len(rest), 32)]), &kibibytes)
	return kibibytes << 10, err == nil
}
