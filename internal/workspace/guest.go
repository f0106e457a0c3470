package workspace

import (
	_ "embed"
	"path"
)

var (
	//go:embed guest/unpack.sh
	unpackScript string
	//go:embed guest/export.sh
	exportScript string
	//go:embed guest/flatten.sh
	flattenScript string
	//go:embed guest/lfs.sh
	lfsScript string
)

// These are in the home of the guest's user.
const (
	GuestFolder  = "workspace"
	TransferFile = ".caisson-transfer"
)

// GuestEnv returns the variables that a workspace's sandbox should have. Cells run as root, whom git would refuse the user's repository.
func GuestEnv() map[string]string {
	return map[string]string{"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}
}

// UnpackCommand returns what has a guest turn the archive into working trees.
func (w *Workspace) UnpackCommand() []string {
	argv := []string{"sh", "-c", unpackScript, "caisson-workspace", path.Join(path.Dir(w.Folder), TransferFile), w.Folder}
	for _, r := range w.Repositories {
		argv = append(argv, "./"+r.Path, r.Base, r.Staged)
	}
	return argv
}

// ExportCommand returns what has a guest write its changes to the transfer file.
func (w *Workspace) ExportCommand() []string {
	argv := []string{"sh", "-c", exportScript, "caisson-workspace", path.Join(path.Dir(w.Folder), TransferFile), w.Folder}
	for _, r := range w.Repositories {
		argv = append(argv, "./"+r.Path, r.Base, r.Head)
	}
	return argv
}

// FlattenCommand returns what has a guest give up the repositories that it has made in a workspace, and keep their files.
func FlattenCommand(folder string) []string {
	return []string{"sh", "-c", flattenScript, "caisson-workspace", folder}
}
