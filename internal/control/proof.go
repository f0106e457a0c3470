package control

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/caisson-sandbox/caisson/internal/audit"
)

// proofDetail is the detail of a sandbox's first record that only a worker adds, and a front removes.
const proofDetail = "proof"

// SandboxID derives one from its team and a random text. That text shows a front whose
// the sandbox is before it has a row, and none can find one for another team's ID.
func SandboxID(team, proof string) string {
	sum := sha256.Sum256([]byte(team + "\x00" + proof))
	return "s" + hex.EncodeToString(sum[:10])[1:]
}

// TakeProof reports whether an event is the creation of a sandbox that is shown to be its team's.
func TakeProof(event *audit.Event) bool {
	if event.Action != "sandbox.create" {
		return false
	}
	proof, _ := event.Details[proofDetail].(string)
	delete(event.Details, proofDetail)
	return SandboxID(event.Team, proof) == event.Sandbox
}
