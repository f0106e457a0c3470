package guest

import (
	"fmt"
	"slices"
	"testing"
)

const socketTable = `  sl  local_address rem_address   st
   0: 0200C80A:9C40 010012C6:01BB 01 00000000:00000000
   1: 0100007F:9C41 0100007F:1F90 01 00000000:00000000
   2: 0200C80A:9C42 0200C80A:1F90 01 00000000:00000000
   3: 0200C80A:9C43 010012C6:01BB 06 00000000:00000000
   4: 0000000000000000FFFF00000200C80A:9C44 0000000000000000FFFF0000020012C6:0050 05 00000000:00000000
`

func TestOnlyConnectionsThatWaitForTheOutsideAreListed(t *testing.T) {
	const want = "[{10.200.0.2:40000 198.18.0.1:443} {10.200.0.2:40004 198.18.0.2:80}]"
	if got := fmt.Sprint(outsideConnections(parseSockets(socketTable))); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if sockets := parseSockets(socketTable); !slices.ContainsFunc(sockets, tcpSocket.isOpen) || sockets[3].isOpen() {
		t.Error("a socket is open unless it has been closed")
	}
}

func FuzzSocketTable(f *testing.F) {
	f.Add(socketTable)
	f.Fuzz(func(t *testing.T, table string) {
		for _, c := range outsideConnections(parseSockets(table)) {
			if !c.Remote.IsValid() {
				t.Errorf("%v has no far end", c)
			}
		}
	})
}
