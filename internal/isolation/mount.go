package isolation

import "os"

// Mount is a volume in a machine.
type Mount struct {
	Volume string `json:"volume"`
	Path   string `json:"path"`
	// ReadOnly is the mount's own. That of the volume can change, so it is not part of a shape.
	ReadOnly bool `json:"readOnly,omitempty"`
	// Dir is the volume's folder on the host.
	Dir string `json:"-"`
}

// VolumeOwner is the host's user that serves files to machines, and so owns those of volumes. It is never root.
func VolumeOwner() (uid, gid int) {
	const nobody = 65534
	if os.Geteuid() == 0 {
		return nobody, nobody
	}
	return os.Geteuid(), os.Getegid()
}
