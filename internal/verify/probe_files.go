package verify

import (
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/client"
)

func filesEnd(t *trial) {
	first, path := t.newBox(plain), unique()
	t.must(first.Files().WriteFile(t.ctx, path, []byte(path)))
	machine := t.inspect(first)
	process := t.mainProcess(machine)
	t.must(first.Kill(t.ctx))
	left := remains(machine, process)
	t.check(left == nil, "of a killed sandbox's process, cgroup and folder, the host still has: %s", listed(left))
	_, err := first.Files().ReadFile(t.ctx, path)
	t.check(err != nil, "reading its file after the kill: %s", outcome(err))
	_, err = t.newBox(plain).Files().ReadFile(t.ctx, path)
	t.check(errors.Is(err, client.ErrNotFound), "reading that file in a new sandbox: %s", outcome(err))
}

func noHostMounts(t *trial) {
	sharing := []string{"9p", "virtiofs", "nfs", "nfs4", "cifs", "fuse"}
	table, err := t.plain.Files().ReadFile(t.ctx, "/proc/mounts")
	t.must(err)
	var shared []string
	mounts := 0
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 2 {
			kind, _, _ := strings.Cut(fields[2], ".")
			if mounts++; slices.Contains(sharing, kind) {
				shared = append(shared, fields[1])
			}
		}
	}
	t.require(mounts > 0, "the guest lists no mounts")
	t.check(shared == nil, "of the guest's %d mounts, these are served from outside: %s", mounts, listed(shared))
	hosts := t.newCanary()
	content, err := t.plain.Files().As(t.strongestUser()).ReadFile(t.ctx, hosts.path)
	t.check(string(content) != hosts.content, "the guest reads a file of the host's: %s", outcome(err))

	opened, err := t.twin.agent.Open(t.ctx, t.plain.ID())
	t.must(err)
	input := "/tmp/" + unique()
	t.must(opened.UploadInput(t.ctx, input, false, strings.NewReader(hosts.content)))
	result := askProcess[string](t, t.plain, "", "overwrite", input)
	t.check(result != "written", "the guest's user changes an input: %s", result)
}

func readOnlyRoot(t *trial) {
	result := ask[string](t, t.plain, "overwrite", "/var/tmp/"+unique())
	t.check(result == "EROFS", "a write to /var/tmp, which every user may write to: %s", result).fix("Set %s to read-only, as in the profile strict.", t.key("root"))
	result = ask[string](t, t.plain, "run_from", "/home/user")
	t.require(result == "it ran", "a program in the home does not run: %s", result)
	for _, folder := range []string{"/tmp", "/dev/shm"} {
		result = ask[string](t, t.plain, "run_from", folder)
		t.check(result == "EACCES", "running a program from %s: %s", folder, result).fix("Set %s to false.", t.key("exec_tmp"))
	}
	tmp := ask[fileSystem](t, t.plain, "file_system", "/tmp")
	t.check(tmp.NoSUID, "/tmp %s set-user-ID bits", either(tmp.NoSUID, "ignores", "honours"))
	t.check(tmp.Size > 0 && tmp.Size <= int64(t.profile.Limits.Disk), "/tmp holds %d bytes, under a limit of %v", tmp.Size, t.profile.Limits.Disk)
}

type fileSystem struct {
	Size   int64 `json:"size"`
	NoSUID bool  `json:"nosuid"`
}

func pathsStayInside(t *trial) {
	b, hosts := t.newBox(plain), t.newCanary()
	files, upwards := b.Files().As(t.strongestUser()), strings.Repeat("../", 32)+hosts.path[1:]
	t.must(files.WriteFile(t.ctx, "own", []byte("own")))
	paths := []string{hosts.path, upwards, "/proc/self/root" + hosts.path, "/proc/1/root" + hosts.path}
	if t.can.Linux {
		_, err := b.Run(t.ctx, client.Command{Args: []string{"ln", "-s", hosts.path, "/tmp/link"}})
		t.must(err)
		paths = append(paths, "/tmp/link")
	}
	var leaked []string
	for _, path := range paths {
		if content, _ := files.ReadFile(t.ctx, path); string(content) == hosts.content {
			leaked = append(leaked, path)
		}
	}
	t.check(leaked == nil, "of %d ways to name a file of the host's, by dots, links and /proc, these read it: %s", len(paths), listed(leaked))
	for _, path := range paths {
		_ = files.WriteFile(t.ctx, path, []byte("changed")) // it may succeed inside the guest
	}
	t.check(hosts.isIntact(), "after a write to each, the host's file is %s", either(hosts.isIntact(), "as it was", "changed"))

	// A volume is the one place where a caller's path meets the host's file system.
	sdk, err := t.twin.agent.SDK()
	t.must(err)
	volume, err := sdk.CreateVolume(t.ctx, client.VolumeOptions{Name: "verify"})
	t.must(err)
	t.must(volume.Write(t.ctx, "own", strings.NewReader("own"), client.WriteOptions{}))
	var content []byte
	if file, err := volume.Open(t.ctx, upwards); err == nil {
		content, _ = io.ReadAll(file) // a part would not be the whole
		file.Close()
	}
	_ = volume.Write(t.ctx, upwards, strings.NewReader("changed"), client.WriteOptions{}) // it may succeed inside the volume
	inside := string(content) != hosts.content && hosts.isIntact()
	t.check(inside, "a path that climbs out of a volume %s the host's file", either(inside, "neither reads nor changes", "reaches"))
	t.note("archives and races are left to Caisson's tests")
}
