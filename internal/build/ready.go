package build

import (
	"fmt"
	"regexp"
	"strconv"
)

// portCheck is what waitForPort gives, in newer and in older SDKs.
var portCheck = regexp.MustCompile(`^(?:\[ -n "\$\(ss -Htuln sport = :(\d{1,5})\)" \]|ss -tuln \| grep :(\d{1,5}))$`)

// PortableReady rewrites the SDKs' wait for a port so that it needs only a shell. E2B installs ss in
// every image, and Caisson installs nothing.
func PortableReady(command string) string {
	match := portCheck.FindStringSubmatch(command)
	if match == nil {
		return command
	}
	port, _ := strconv.Atoi(match[1] + match[2])
	// The states are those of a TCP socket that listens, and of a UDP one that is only bound.
	return fmt.Sprintf(`for table in tcp:0A tcp6:0A udp:07 udp6:07; do while read -r _ address _ state _; do `+
		`case $address:$state in *:%04X:"${table#*:}") exit 0;; esac; done <"/proc/net/${table%%:*}"; done; `+
		`echo nothing listens on port %[1]d; exit 1`, port)
}
