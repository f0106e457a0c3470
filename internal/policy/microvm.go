package policy

import (
	"fmt"
	"strconv"
)

// The monitors of a microVM.
const (
	Firecracker = "firecracker"
	QEMU        = "qemu"
)

// MicroVMSettings is tiers.microvm. The zero value is the default.
type MicroVMSettings struct {
	// Monitor is empty for the first that works.
	Monitor string
	// Emulate has QEMU run guests in software, which is no security boundary.
	Emulate bool
	// Firecracker, Jailer and QEMU are paths. Those that are empty are looked for.
	Firecracker, Jailer, QEMU string
	// Kernel is the path of a Debian kernel package, in place of the one that is fetched.
	Kernel string
	// Slowness multiplies the time that a guest is allowed. Zero leaves it to the driver.
	Slowness int
}

func (s *MicroVMSettings) reader() reader {
	read := fields(map[string]reader{
		"monitor": scalar(&s.Monitor, parseMonitor), "emulate": scalar(&s.Emulate, boolean),
		Firecracker: scalar(&s.Firecracker, absolutePath), "jailer": scalar(&s.Jailer, absolutePath),
		QEMU: scalar(&s.QEMU, absolutePath), "kernel": scalar(&s.Kernel, absolutePath),
		"slowness": scalar(&s.Slowness, parseSlowness),
	})
	return func(v value) error {
		err := read(v)
		if err == nil && s.Emulate && s.Monitor == Firecracker {
			return v.errorf("Firecracker needs KVM: remove emulate, or set monitor to qemu")
		}
		return err
	}
}

func parseMonitor(text string) (string, error) {
	switch text {
	case "auto":
		return "", nil
	case Firecracker, QEMU:
		return text, nil
	}
	return "", fmt.Errorf("%.100q is not auto, firecracker or qemu", text)
}

func parseSlowness(text string) (int, error) {
	factor, err := strconv.Atoi(text)
	if err != nil || factor < 1 || factor > 100 {
		return 0, fmt.Errorf("%.100q is not a whole number from 1 to 100", text)
	}
	return factor, nil
}
