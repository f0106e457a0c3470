package guest

import "testing"

func TestHeldMemoryLeavesOutTheCache(t *testing.T) {
	for kernel, stat := range map[string]string{
		"cgroup v1": "cache 900000\nrss 2048\nrss_huge 2048\nshmem 1024\ntotal_rss 2048\ntotal_shmem 1024\n",
		"cgroup v2": "anon 2048\nfile 900000\nshmem 1024\nanon_thp 2048\nactive_anon 3072\n",
		"gVisor":    "MemTotal:     900000 kB\nCached:        9000 kB\nAnonPages:         3 kB\nShmem:             1 kB\n",
	} {
		if held := heldMemory([]byte(stat)); held != 3072 {
			t.Errorf("%s: %d", kernel, held)
		}
	}
}
