package template

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
)

// subordinateIDs is how many IDs a Debian root needs besides root's own.
const subordinateIDs = 65535

func namespaceTools() []tool {
	if os.Geteuid() == 0 {
		return nil
	}
	return []tool{{command: []string{"newuidmap"}, pkg: "uidmap"}}
}

// mapIDs makes the caller root in pid's user namespace, and its subordinate IDs everybody else.
func mapIDs(pid int) error {
	self, err := user.Current()
	if err != nil {
		return err
	}
	for _, m := range []struct {
		program, file string
		id            int
	}{
		{"newuidmap", "/etc/subuid", os.Getuid()},
		{"newgidmap", "/etc/subgid", os.Getgid()},
	} {
		table, err := os.ReadFile(m.file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		first, ok := subordinateRange(string(table), self)
		if !ok {
			return fmt.Errorf("%s gives %s no range of %d IDs: `make setup` adds one, as does scripts/setup.sh of a package",
				m.file, self.Username, subordinateIDs)
		}
		out, err := exec.Command(m.program, strconv.Itoa(pid),
			"0", strconv.Itoa(m.id), "1",
			"1", first, strconv.Itoa(subordinateIDs)).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%s: %w: %s", m.program, err, bytes.TrimSpace(out))
		}
	}
	return nil
}

// subordinateRange finds the start of a large enough range for u in a table like /etc/subuid.
func subordinateRange(table string, u *user.User) (first string, ok bool) {
	for line := range strings.Lines(table) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 || (fields[0] != u.Username && fields[0] != u.Uid) {
			continue
		}
		if count, err := strconv.Atoi(fields[2]); err == nil && count >= subordinateIDs {
			return fields[1], true
		}
	}
	return "", false
}
