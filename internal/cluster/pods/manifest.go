package pods

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path"
	"strconv"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	epochLabel = "caisson/epoch"
	// keyLabel tells a pod from the others that its slot has held.
	keyLabel = "caisson/key"
	// account is the chart's. It has no rights, and names the secrets that pull the image.
	account = "sandbox"

	// spareMemory is for the launcher, and for a process to grow in until the guest agent has killed it.
	spareMemory = 128 << 20
	// spareDisk is for the guest agent, and for folders.
	spareDisk = 32 << 20
	// cpuShare is how many sandboxes may count on one CPU. Most wait most of the time.
	cpuShare = 10
)

type object = map[string]any

func labelOf(key ed25519.PublicKey) string { return fmt.Sprintf("%.16x", sha256.Sum256(key)) }

// manifest is held to this form by the chart's admission policy.
func (n *Namespace) manifest(settings policy.PodSettings, epoch int64, order isolation.PodOrder) object {
	memory, template := fmt.Sprint(order.Memory+spareMemory), order.Image+order.Image/32+spareDisk
	container := object{
		"name": "sandbox", "image": n.Image, "imagePullPolicy": "IfNotPresent",
		"command": []string{path.Join(n.BinDir, protocol.Program)},
		"env": []object{
			{"name": protocol.SeedVariable, "value": hex.EncodeToString(order.Seed)},
			{"name": protocol.WorkerKeyVariable, "value": hex.EncodeToString(order.WorkerKey)},
			{"name": protocol.PatienceVariable, "value": settings.StartTimeout().String()},
		},
		"resources": object{
			"limits":   object{"cpu": fmt.Sprint(order.MilliCPUs, "m"), "memory": memory, "ephemeral-storage": fmt.Sprint(template + order.Disk)},
			"requests": object{"cpu": fmt.Sprint(max(order.MilliCPUs/cpuShare, 1), "m"), "memory": memory, "ephemeral-storage": fmt.Sprint(template)},
		},
		"securityContext": object{
			"runAsUser": 0, "runAsGroup": 0, "privileged": false,
			"capabilities": object{"drop": []string{"ALL"}, "add": protocol.Capabilities},
			// The runtimes' profiles forbid mount and pivot_root. The guest agent installs a stricter filter.
			"seccompProfile": object{"type": "Unconfined"}, "appArmorProfile": object{"type": "Unconfined"},
		},
		"terminationMessagePolicy": "FallbackToLogsOnError",
	}
	return object{
		"apiVersion": "v1", "kind": "Pod",
		"metadata": object{
			"name":   nameOf(epoch, order.Slot),
			"labels": object{epochLabel: strconv.FormatInt(epoch, 10), keyLabel: labelOf(order.WorkerKey)},
		},
		"spec": object{
			"runtimeClassName": settings.RuntimeClass, "restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
			"serviceAccountName": account, "automountServiceAccountToken": false, "enableServiceLinks": false,
			"containers": []object{container},
		},
	}
}
