package audit

import (
	"encoding/binary"
	"encoding/json"
	"hash/fnv"
	"os"
	"time"
)

// place is where a record is in its segment, with what most queries select by.
type place struct {
	offset    int64
	size      int
	unixMilli int64
	sandbox   uint64
}

const placeSize = 28

func placeOf(offset int64, line []byte) place {
	var event struct {
		Time    time.Time `json:"time"`
		Sandbox string    `json:"sandbox"`
	}
	if json.Unmarshal(line, &event) != nil || event.Time.IsZero() {
		return place{offset: offset, size: len(line)}
	}
	return place{offset, len(line), event.Time.UnixMilli(), sandboxHash(event.Sandbox)}
}

func sandboxHash(id string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(id))
	return hash.Sum64()
}

func (p place) end() int64 { return p.offset + int64(p.size) + 1 }

func (p place) appendTo(b []byte) []byte {
	order := binary.LittleEndian
	b = order.AppendUint32(order.AppendUint64(b, uint64(p.offset)), uint32(p.size))
	return order.AppendUint64(order.AppendUint64(b, uint64(p.unixMilli)), p.sandbox)
}

func decodePlace(b []byte) place {
	order := binary.LittleEndian
	return place{int64(order.Uint64(b)), min(int(order.Uint32(b[8:])), maxLine), int64(order.Uint64(b[12:])), order.Uint64(b[20:])}
}

// walkIndex passes the places from one position up to another to visit, until it returns false.
func walkIndex(index *os.File, from, to int64, backward bool, visit func(n int64, at place) bool) error {
	const perRead = 2048
	buffer := make([]byte, min(max(to-from, 0), perRead)*placeSize)
	for from < to {
		count := min(to-from, perRead)
		start := from
		if backward {
			to -= count
			start = to
		} else {
			from += count
		}
		if err := readWhole(index, buffer[:count*placeSize], start*placeSize); err != nil {
			return err
		}
		for i := range count {
			if backward {
				i = count - 1 - i
			}
			if !visit(start+i, decodePlace(buffer[i*placeSize:])) {
				return nil
			}
		}
	}
	return nil
}
