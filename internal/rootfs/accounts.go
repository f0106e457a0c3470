package rootfs

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// Account is a user of a tree.
type Account struct {
	Owner
	Home string
}

// A table is /etc/passwd or /etc/group.
type table struct {
	text string
	rows [][]string
}

func (t *Tree) readTable(name string) (table, error) {
	text, err := t.ReadFile(name)
	read := table{text: text}
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) >= 3 && isID(fields[2]) {
			read.rows = append(read.rows, append(fields, "", "", ""))
		}
	}
	return read, err
}

func isID(text string) bool {
	_, err := strconv.ParseUint(text, 10, 31)
	return err == nil
}

func idOf(text string) uint32 {
	id, _ := strconv.ParseUint(text, 10, 31)
	return uint32(id)
}

// find returns the row of a name or a number, or nil.
func (t table) find(key string) []string {
	for _, row := range t.rows {
		if row[0] == key || row[2] == key {
			return row
		}
	}
	return nil
}

func (t table) freeID() uint32 {
	taken := map[uint32]bool{}
	for _, row := range t.rows {
		taken[idOf(row[2])] = true
	}
	id := uint32(1000)
	for taken[id] {
		id++
	}
	return id
}

// Account looks up USER or USER:GROUP, each a name or a number. A number needs no entry.
func (t *Tree) Account(spec string) (account Account, _ error) {
	user, group, _ := strings.Cut(spec, ":")
	users, err := t.readTable("/etc/passwd")
	groups, groupErr := t.readTable("/etc/group")
	if err := cmp.Or(err, groupErr); err != nil {
		return account, err
	}
	switch row := users.find(user); {
	case row != nil:
		account = Account{Owner{idOf(row[2]), idOf(row[3])}, row[5]}
	case isID(user):
		account = Account{Owner{idOf(user), idOf(user)}, "/"}
	case user == "root":
		account.Home = "/root"
	default:
		return account, fault.New(fault.Invalid, "invalid username: '%.64s' is not in the image's /etc/passwd", user)
	}
	switch row := groups.find(group); {
	case group == "":
	case row != nil:
		account.GID = idOf(row[2])
	case isID(group) || group == "root":
		account.GID = idOf(group)
	default:
		return account, fault.New(fault.Invalid, "the group '%.64s' is not in the image's /etc/group", group)
	}
	return account, nil
}
