package wire

import "strings"

const (
	// VolumeStage is where a runtime mounts volumes, for the agent to move them from.
	VolumeStage = "/dev/volumes"
	// VolumesVariable, in the agent's environment, holds a JSON list of Placement.
	VolumesVariable = "CAISSON_VOLUMES"
)

// Placement says where a volume belongs.
type Placement struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// MountFailure starts what the agent says as it ends, if it cannot put a volume at path.
func MountFailure(path string) string { return "mounting a volume at " + path + ": " }

// Within reports whether a clean path is dir, or is below it.
func Within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// ReservedPath returns the folder that a volume at a clean path would hide or
// be part of, and that a sandbox cannot do without. It is empty if there is none.
func ReservedPath(path string) string {
	for _, dir := range []string{"/proc", "/sys", "/dev", AgentDir} {
		if Within(path, dir) || Within(dir, path) {
			return dir
		}
	}
	for _, dir := range []string{"/etc/ssl/certs", "/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64"} {
		if Within(dir, path) {
			return dir
		}
	}
	return ""
}
