package node

import (
	"sync"
	"time"
)

// unchangedCPU is how little a machine has worked if its memory is not worth measuring again.
const unchangedCPU = 5 * time.Millisecond

// Account is whom a sandbox's use is counted for.
type Account struct{ Team, Principal string }

// Use is what machines have used while they were callers'. It is measured from outside them.
type Use struct {
	Awake, CPU time.Duration
	// Memory is what they had in use, and Reserved their limits, both in byte-seconds.
	Memory, Reserved float64
	Egress           int64
}

// accounts holds the use that has not been taken yet.
type accounts struct {
	mu   sync.Mutex // guards owed
	owed map[Account]Use
}

func (a *accounts) add(account Account, more Use) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.owed == nil {
		a.owed = map[Account]Use{}
	}
	u := a.owed[account]
	a.owed[account] = Use{u.Awake + more.Awake, u.CPU + more.CPU, u.Memory + more.Memory, u.Reserved + more.Reserved, u.Egress + more.Egress}
}

// reading is a machine's counters, as far as they have been accounted for.
type reading struct {
	mu sync.Mutex // guards the fields below
	// at is zero before the hand-out, and after the last reading.
	at             time.Time
	cpu            time.Duration
	memory, egress int64
}

// openAccount leaves out what a machine has used in its pool.
func (m *machine) openAccount(now time.Time) {
	r := &m.reading
	r.mu.Lock()
	defer r.mu.Unlock()
	if m.gateway == nil {
		return // it had ended
	}
	r.at, r.egress = now, m.about.Spent
	r.cpu, _ = m.place.Cgroup.CPUTime() // without cgroups, none is counted
}

// account adds what a machine has used since its last reading. The last must come before its cgroup goes.
func (m *machine) account(last bool) {
	r := &m.reading
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.at.IsZero() {
		return
	}
	now, spent := time.Now(), m.gateway.Spent()
	use := Use{Awake: now.Sub(r.at), Egress: max(spent-r.egress, 0)}
	if cpu, err := m.place.Cgroup.CPUTime(); err == nil && cpu > r.cpu {
		use.CPU, r.cpu = cpu-r.cpu, cpu
	}
	before := r.memory
	if use.CPU >= unchangedCPU || before == 0 {
		r.memory, _ = m.place.Cgroup.MemoryInUse() // as above
	}
	if before == 0 {
		before = r.memory
	}
	use.Memory = float64(before+r.memory) / 2 * use.Awake.Seconds()
	use.Reserved = float64(m.spec.Profile.Limits.Memory) * use.Awake.Seconds()
	if r.at, r.egress = now, spent; last {
		r.at = time.Time{}
	}
	m.node.accounts.add(m.spec.Account, use)
}

// TakeUse returns what has been used since the last call. After Close it returns the rest.
func (n *Node) TakeUse() map[Account]Use {
	for _, m := range n.awake() {
		m.account(false)
	}
	n.accounts.mu.Lock()
	defer n.accounts.mu.Unlock()
	owed := n.accounts.owed
	n.accounts.owed = nil
	return owed
}
