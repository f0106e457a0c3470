// Package wasmguest is the Wasm tier's worker: one confined process that is a
// whole sandbox. It answers the host as the guest agent does, and runs WASI
// modules where the agent would start processes.
//
// The worker never compiles. The host has that done by another confined process,
// which is this program too, and hands back the code.
package wasmguest

import (
	"encoding/json"
	"errors"
	"strconv"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/confine"
	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
)

var errByHand = errors.New("caisson starts this program; it is not for running by hand")

// Main is the program, in each of its roles.
func Main(args []string) error {
	if len(args) > 3 && args[0] == contract.Launch {
		descriptors, err := strconv.Atoi(args[2])
		if err != nil {
			return errByHand
		}
		return confine.Launch(append([]string{contract.Program}, args[3:]...), descriptors, args[1])
	}
	var config contract.Config
	if len(args) != 3 || json.Unmarshal([]byte(args[2]), &config) != nil {
		return errByHand
	}
	switch args[0] {
	case contract.Serve:
		return serve(config)
	case contract.Compile:
		return compile(config)
	}
	return errByHand
}
