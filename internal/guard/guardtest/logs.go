// Package guardtest makes text for the guard's tests and benchmarks.
package guardtest

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// OrdinaryLogs returns size bytes of what programs print: server logs in several
// formats, installers, tests, tracebacks, tables and progress bars. It holds
// nothing to be found, and is the same each time.
func OrdinaryLogs(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	n := random.IntN
	pick := func(choices ...string) string { return choices[n(len(choices))] }
	noun := func() string {
		return pick("orders", "users", "session", "invoice", "search", "worker", "cache", "auth", "report", "tokenizer", "system", "upload")
	}
	digest := func() string { return fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()) }
	address := func() string { return fmt.Sprintf("10.%d.%d.%d", n(256), n(256), n(256)) }
	message := func() string {
		return pick("request completed", "connection reset by peer, retrying", "token refreshed for the current user", "cache miss, loading from the database",
			"ignoring unknown field in the previous response", "you are using an old version of this package", "could not send the report: timed out",
			"new connection accepted", "password authentication failed", "écriture terminée ✔", "starting the next batch of work")
	}
	now, logs := time.Date(2026, 3, 14, 9, 0, 0, 0, time.UTC), make([]byte, 0, size+512)
	add := func(format string, values ...any) { logs = fmt.Appendf(logs, format, values...) }
	for len(logs) < size {
		now = now.Add(time.Duration(n(1e9)))
		switch level := pick("INFO", "INFO", "DEBUG", "WARN", "ERROR"); n(12) {
		case 0:
			add("%s - - [%s] \"GET /api/v1/%s/%d?page=%d HTTP/1.1\" %s %d \"https://example.com/%s\" \"Mozilla/5.0 (X11; Linux x86_64)\"\n",
				address(), now.Format("02/Jan/2006:15:04:05 -0700"), noun(), n(1e6), n(40), pick("200", "200", "304", "404"), n(1e5), noun())
		case 1:
			add(`{"time":%q,"level":%q,"msg":%q,"service":%q,"trace_id":%q,"duration_ms":%.3f,"ts":%d}`+"\n",
				now.Format(time.RFC3339Nano), level, message(), noun(), digest(), random.Float64()*900, now.UnixMicro())
		case 2:
			add("time=%s level=%s msg=%q peer=%s:%d key=%s:%d bytes=%d\n", now.Format(time.RFC3339), level, message(), address(), n(65536), noun(), n(1e4), n(1e9))
		case 3:
			add("%s %s [%s.%s] %s\n", now.Format("2006-01-02 15:04:05,000"), level, noun(), noun(), message())
		case 4:
			add("Collecting %[1]s>=%[2]d.%[3]d\n  Downloading %[1]s-%[2]d.%[3]d.0-py3-none-any.whl (%[4]d kB)\n", noun(), n(9), n(30), n(900))
		case 5:
			add("tests/test_%s.py::test_%s_%s \x1b[32mPASSED\x1b[0m [%3d%%]\n", noun(), noun(), noun(), n(101))
		case 6:
			add("Traceback (most recent call last):\n  File \"/app/%s/%s.py\", line %d, in handle\n    result = client.get(key, timeout=%d)\nKeyError: '%s'\n",
				noun(), noun(), n(900), n(60), noun())
		case 7:
			add("%-6d %10.6f %18.15f %8d  %s  %s\n", n(1e4), random.NormFloat64(), random.Float64(), n(1e8), now.Format(time.DateOnly), noun())
		case 8:
			add("\rEpoch %d: %3d%%|██████▌   | %d/5000 [00:%02d<00:%02d, %.2fit/s, loss=%.4f]", n(20), n(101), n(5000), n(60), n(60), random.Float64()*99, random.Float64())
		case 9:
			add("#%d sha256:%s%s %.2fMB / 48.10MB %.1fs done\n", n(20), digest(), digest(), random.Float64()*48, random.Float64()*9)
		case 10:
			add("%s host%d %s[%d]: %s\n", now.Format(time.Stamp), n(9), pick("systemd", "sshd", "kernel", "cron"), n(32768), message())
		case 11:
			add("src/%s/%s.c:%d:%d: warning: unused variable '%s' [-Wunused-variable]\n", noun(), noun(), n(2000), n(80), noun())
		}
	}
	return logs[:size]
}
