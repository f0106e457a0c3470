package pod

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

const (
	// maxConsole is no more than a pipe holds.
	maxConsole = 4096
	sendBuffer = 256 << 10
)

// Start implements isolation.Driver.
func (d *Driver) Start(_ *footprint.Footprint, shape isolation.Shape, from isolation.Origin) (_ *isolation.Machine, err error) {
	if from.Dir != "" || from.Tar != nil || len(shape.Mounts) > 0 {
		return nil, fault.New(fault.Unsupported, "the tier %s has neither snapshots nor volumes", policy.Pod)
	}
	image, err := os.Open(shape.Image)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	info, err := image.Stat()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), d.settings.StartTimeout())
	defer cancel()
	p, err := d.order(ctx, shape, info.Size())
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Release()
		}
	}()
	if err := p.connect(ctx); err != nil {
		return nil, err
	}
	link := &protocol.Packets{Conn: p.streams[protocol.Link]}
	inTime := context.AfterFunc(ctx, p.hangUp)
	err = p.boot(ctx, shape, image, link)
	if !inTime() {
		return nil, errors.Join(fault.New(fault.Busy, "the sandbox's pod did not get its files within %s: give it more CPUs, or raise tiers.pod.start_timeout in the policy",
			policy.FormatDuration(d.settings.StartTimeout())), err)
	}
	if err != nil {
		return nil, err
	}
	console, err := p.openConsole()
	if err != nil {
		return nil, err
	}
	return &isolation.Machine{Control: p.streams[protocol.Control], Link: link, Console: console, Remote: p}, nil
}

// boot leaves the guest agent waiting for its first call.
func (p *pod) boot(ctx context.Context, shape isolation.Shape, image *os.File, link *protocol.Packets) error {
	proof, err := startProof(link, p.workerAddress(), p.status.Address)
	if err != nil {
		return err
	}
	defer proof.close()
	sent := make(chan error, 1)
	go func() {
		err := p.send(ctx, image, protocol.Boot{
			ReadOnlyRoot: shape.ReadOnlyRoot, Sudo: shape.Sudo, ExecTmp: shape.ExecTmp,
			Memory: shape.Memory, Disk: shape.Disk, Processes: shape.Processes,
			Address: egress.Interface.Address, Gateway: egress.Interface.Gateway, MTU: egress.Interface.MTU, Probes: proof.probes,
		})
		if err != nil {
			p.hangUp()
		}
		sent <- err
	}()
	// Nothing follows the report until the agent is greeted, so the buffer takes nothing of its session.
	var report protocol.Report
	if err = protocol.ReadLine(bufio.NewReaderSize(p.streams[protocol.Control], protocol.MaxLine), &report); err != nil || report.Error != "" {
		p.hangUp()
	}
	if err = errors.Join(err, <-sent); report.Error != "" {
		return fault.New(fault.Unavailable, "a pod of the RuntimeClass %s could not set up the sandbox: %.500s", p.driver.settings.RuntimeClass, report.Error)
	}
	if err != nil {
		return errors.Join(fault.New(fault.Unavailable, "the sandbox's pod failed as it got its files"), err)
	}
	if flaw := proof.flaw(report); flaw != "" {
		return fault.New(fault.Unavailable, "the sandbox was not started, for want of proof that the gateway is its only way out: %s", flaw)
	}
	return p.checkKernel(report.BootID)
}

func (p *pod) send(ctx context.Context, image *os.File, boot protocol.Boot) error {
	select {
	case p.driver.sending <- struct{}{}:
		defer func() { <-p.driver.sending }()
	case <-ctx.Done():
		return ctx.Err()
	}
	control := p.streams[protocol.Control]
	if err := protocol.WriteLine(control, boot); err != nil {
		return err
	}
	tree := rootfs.New(math.MaxInt) // it was bounded as it was built
	if err := tree.Load(image); err != nil {
		return err
	}
	out := bufio.NewWriterSize(control, sendBuffer)
	if err := tree.WriteLayer(out, nil, true); err != nil {
		return fmt.Errorf("sending the root: %w", err)
	}
	return out.Flush()
}

// checkKernel holds the class to what the policy says of it. Each kernel draws an ID as it boots.
func (p *pod) checkKernel(bootID string) error {
	settings := p.driver.settings
	switch {
	case !settings.OwnKernel:
		return nil
	case bootID == "" || p.status.NodeBootID == "":
		return fault.New(fault.Unavailable, "tiers.pod.own_kernel cannot be checked, since the pod or its node gives no boot ID")
	case bootID == p.status.NodeBootID:
		return fault.New(fault.Unavailable, "the RuntimeClass %s runs pods on their node's kernel: name another, or remove tiers.pod.own_kernel from the policy", settings.RuntimeClass)
	}
	return nil
}

// openConsole also hangs up on a pod that has gone silent, which the other streams may take minutes to notice.
func (p *pod) openConsole() (*os.File, error) {
	console, sink, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer p.hangUp()
		defer sink.Close()
		_, _ = io.CopyN(sink, p.streams[protocol.Console], maxConsole) // an agent that says more has failed too
	}()
	return console, nil
}
