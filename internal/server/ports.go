package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/api/ports"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/servetls"
)

// PortOptions say how sandboxes' ports are reached. With none, the API's listener serves them under localhost.
type PortOptions struct {
	Domain, Listen    string
	CertFile, KeyFile string
	RequireToken      bool
}

// inbound is PortOptions, checked and opened.
type inbound struct {
	domain ports.Domain
	// ownPorts are those of every listener.
	ownPorts []uint16
	// These are nil unless they were asked for.
	listener    net.Listener
	certificate *servetls.Certificate
}

func portOf(listener net.Listener) uint16 { return listener.Addr().(*net.TCPAddr).AddrPort().Port() }

func (o PortOptions) open(api net.Listener, log *slog.Logger) (in *inbound, err error) {
	in = &inbound{ownPorts: []uint16{portOf(api)}}
	if o.CertFile != "" || o.KeyFile != "" {
		if o.CertFile == "" || o.KeyFile == "" || o.Listen == "" {
			return nil, errors.New("TLS takes all of --ports-cert, --ports-key and --ports-listen")
		}
		if in.certificate, err = servetls.Load(o.CertFile, o.KeyFile, log); err != nil {
			return nil, fmt.Errorf("reading --ports-cert and --ports-key: %w", err)
		}
	}
	serving := api
	if o.Listen != "" {
		if in.listener, err = net.Listen("tcp", o.Listen); err != nil {
			return nil, fmt.Errorf("%w; pass another --ports-listen", err)
		}
		serving, in.ownPorts = in.listener, append(in.ownPorts, portOf(in.listener))
	}
	if in.domain, err = ports.ParseDomain(cmp.Or(o.Domain, fmt.Sprint("localhost:", portOf(serving)))); err != nil {
		in.close()
		return nil, fmt.Errorf("--ports-domain: %w", err)
	}
	return in, nil
}

func (in *inbound) close() {
	if in.listener != nil {
		in.listener.Close()
	}
}

// listeners tells a caisson run on the same data directory which ports to keep its sandbox from.
type listeners struct {
	Version int      `json:"version"`
	Ports   []uint16 `json:"ports"`
}

func listenersFile(dirs home.Dirs) string { return filepath.Join(dirs.Data, "listeners.json") }

func announcePorts(dirs home.Dirs, ports []uint16) error {
	encoded, err := json.Marshal(listeners{1, ports})
	if err != nil {
		return err
	}
	return renameio.WriteFile(listenersFile(dirs), encoded, 0o600)
}

func announcedPorts(dirs home.Dirs) []uint16 {
	var announced listeners
	if encoded, err := os.ReadFile(listenersFile(dirs)); err != nil || json.Unmarshal(encoded, &announced) != nil {
		return nil // an older server has one listener
	}
	return announced.Ports
}
