package remote

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

// event is one of a stream of server-sent events.
type event struct {
	name, id, retry string
	data            []byte
}

// readEvents calls take for each event, until that returns false.
func readEvents(from io.Reader, take func(event) bool) error {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, gateway.MaxMessage+1024)
	var e event
	for started := false; lines.Scan(); {
		line := bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff"))
		if len(line) == 0 {
			if started && !take(e) {
				return nil
			}
			e, started = event{}, false
			continue
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		value, started = bytes.TrimPrefix(value, []byte(" ")), started || len(field) > 0
		switch string(field) {
		case "event":
			e.name = string(value)
		case "id":
			e.id = string(value)
		case "retry":
			e.retry = string(value)
		case "data":
			if len(e.data) > 0 {
				e.data = append(e.data, ' ') // to JSON it is the same as a line break
			}
			if e.data = append(e.data, value...); len(e.data) > gateway.MaxMessage {
				return gateway.ErrTooLarge
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return gateway.ErrTooLarge
	}
	return lines.Err()
}
