package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// lastWrites is how long a server has to read what the host sent before it left.
	lastWrites = time.Second
	clockTick  = 10 * time.Millisecond
)

// dial joins the stream to a port until the host closes it.
func dial(stream *wire.Stream, port wire.Port) error {
	conn, err := connect(stream.Context(), port)
	if err != nil {
		return err
	}
	defer conn.Close()
	tunnel, err := stream.Accept()
	if err != nil {
		return err
	}
	defer context.AfterFunc(stream.Context(), func() { _ = conn.SetWriteDeadline(time.Now().Add(lastWrites)) })()
	go func() {
		if _, err := io.Copy(tunnel, conn); err != nil || tunnel.CloseWrite() != nil {
			tunnel.Close()
		}
	}()
	// A server that has stopped reading may still be answering.
	if _, err := io.Copy(conn, tunnel); err == nil {
		_ = conn.CloseWrite()
	}
	<-stream.Context().Done()
	return nil
}

func connect(ctx context.Context, port wire.Port) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: -1} // its probes would keep an idle guest at work
	for _, address := range port.Addresses {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(address, port.Number))
		if err == nil {
			return conn, nil
		}
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENOMEM) {
			return nil, wire.Errorf(wire.CodeExhausted, "%v", err)
		}
	}
	return nil, wire.Errorf(wire.CodeNotFound, "nothing listens on port %d", port.Number)
}

func resources() (wire.Resources, error) {
	var disk unix.Statfs_t
	var memory unix.Sysinfo_t
	if err := errors.Join(unix.Statfs("/tmp", &disk), unix.Sysinfo(&memory)); err != nil {
		return wire.Resources{}, err
	}
	return wire.Resources{
		DiskUsed:   int64(disk.Blocks-disk.Bfree) * disk.Bsize,
		MemoryUsed: int64(memory.Totalram-memory.Freeram) * int64(memory.Unit),
		CPUTime:    cpuTimeOfAll(),
	}, nil
}

// cpuTimeOfAll counts the processes that have ended too, through those that reaped them.
func cpuTimeOfAll() (total time.Duration) {
	const firstTime, times = 11, 4 // utime, stime, cutime and cstime, counted from after the name
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // empty if it has just ended
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		for i := firstTime; i < min(firstTime+times, len(fields)); i++ {
			ticks, _ := strconv.ParseInt(string(fields[i]), 10, 64)
			total += time.Duration(ticks) * clockTick
		}
	}
	return total
}
