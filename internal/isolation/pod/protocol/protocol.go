// Package protocol is what a worker and a pod's launcher say to each other.
//
// The worker opens one TLS connection for each Stream. On Control it sends a Boot and the root as a tar file,
// and gets a Report. The rest of Control is the guest agent's session.
//
// In an upgrade the two may be of different releases: only add to this protocol.
package protocol

import (
	"bufio"
	"encoding/json"
	"io"
	"net/netip"
)

const (
	// Program is the launcher's name, and Port where it listens.
	Program = "caisson-pod"
	Port    = 7769

	// The launcher's environment holds two keys in hex, and how long to wait for the worker.
	SeedVariable      = "CAISSON_POD_SEED"
	WorkerKeyVariable = "CAISSON_WORKER_KEY"
	PatienceVariable  = "CAISSON_PATIENCE"

	// MaxLine bounds a Boot and a Report.
	MaxLine = 16 << 10
	// SpareTasks are the guest agent's threads, and all that a guest gains by subverting it.
	SpareTasks = 256
)

// Capabilities are the launcher's. They make the sandbox's namespaces, mounts, cgroups and tun device. The sandbox gets none of them.
var Capabilities = []string{"SYS_ADMIN", "NET_ADMIN", "MKNOD", "CHOWN", "SETUID", "SETGID"}

// Stream is the first byte of a connection.
type Stream byte

// The streams.
const (
	Control Stream = iota
	// Link carries IP packets, each after its length.
	Link
	// Console carries what the guest agent says as it fails. It is otherwise idle, so that keep-alives find a peer that has gone.
	Console
	Streams
)

// Boot describes the sandbox.
type Boot struct {
	ReadOnlyRoot bool  `json:"readOnlyRoot"`
	Sudo         bool  `json:"sudo"`
	ExecTmp      bool  `json:"execTmp"`
	Memory       int64 `json:"memory"`
	Disk         int64 `json:"disk"`
	Processes    int   `json:"processes"`

	Address netip.Prefix `json:"address"`
	Gateway netip.Addr   `json:"gateway"`
	MTU     int          `json:"mtu"`

	// Probes are connected to in order, from where the guest agent is about to run.
	Probes []netip.AddrPort `json:"probes"`
}

// Report is what the sandbox's first process found, before it became the guest agent.
type Report struct {
	// Error is set if it did not get that far.
	Error string `json:"error,omitempty"`
	// Interfaces names those that are up.
	Interfaces []string `json:"interfaces"`
	// Reached lists the probes that connected.
	Reached []netip.AddrPort `json:"reached"`
	// Confined is set if it was refused entry to the pod's own network namespace.
	Confined bool   `json:"confined"`
	BootID   string `json:"bootID"`
}

// WriteLine sends a Boot or a Report.
func WriteLine(to io.Writer, message any) error { return json.NewEncoder(to).Encode(message) }

// ReadLine receives one. The reader's size bounds it.
func ReadLine(from *bufio.Reader, message any) error {
	line, err := from.ReadSlice('\n')
	if err != nil {
		return err
	}
	return json.Unmarshal(line, message)
}
