package microvm

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// The markers of QEMU's migration stream.
const (
	migrationHeader = "QEVM\x00\x00\x00\x03"

	sectionStart, sectionPart, sectionEnd = 0x01, 0x02, 0x03
	sectionConfiguration, sectionFooter   = 0x07, 0x7e
	sectionCommand                        = 0x08

	// In a section of memory, each record starts with an offset that has these in its low bits.
	recordZero, recordSizes, recordPage, recordEnd = 0x02, 0x04, 0x08, 0x10
	recordSameBlock, recordFlush                   = 0x20, 0x200
)

// splitter reads a migration stream. After an error it reads zeros and writes nothing.
type splitter struct {
	in    *bufio.Reader
	state []byte
	err   error
	// block is that of the last page.
	block string
	space [pageSize]byte
}

// splitMigration gives the pages of the guest's memory to add, and writes the rest as a stream
// that loads. That leaves the memory as it finds it, so it can be a file that copies share.
//
// QEMU itself leaves out only memory that is mapped as shared, which a copy's is not.
func splitMigration(stream io.Reader, add func(offset int64, page []byte) error, state io.Writer) error {
	s := &splitter{in: bufio.NewReaderSize(stream, 256<<10)}
	if string(s.keep(len(migrationHeader))) != migrationHeader {
		s.fail("has an unknown version")
	}
	for s.err == nil {
		next, err := s.in.Peek(1)
		if err != nil {
			return fmt.Errorf("QEMU's snapshot ends early: %w", err)
		}
		switch next[0] {
		case sectionConfiguration:
			s.keep(int(binary.BigEndian.Uint32(s.keep(5)[1:])))
		case sectionCommand: // QEMU 10 announces the last section of memory with one
			s.keep(int(binary.BigEndian.Uint16(s.keep(5)[3:])))
		case sectionFooter:
			s.keep(5)
		case sectionStart:
			if name := s.keep(int(s.keep(6)[5])); string(name) != "ram" {
				s.fail("has an unknown section")
			}
			s.keep(8)
			s.splitMemory(add)
		case sectionPart, sectionEnd:
			s.keep(5)
			s.splitMemory(add)
		default: // the devices follow
			if _, err := state.Write(s.state); err != nil {
				return err
			}
			return copyState(state, s.in)
		}
	}
	return s.err
}

func (s *splitter) splitMemory(add func(offset int64, page []byte) error) {
	for s.err == nil {
		header := binary.BigEndian.Uint64(s.read(8))
		offset, flags := header&^(pageSize-1), header&(pageSize-1)
		kind := flags &^ recordSameBlock
		if kind != recordZero && kind != recordPage {
			s.write(binary.BigEndian.AppendUint64(nil, header))
		}
		switch kind {
		case recordEnd:
			return
		case recordFlush:
		case recordSizes:
			for left := offset; left > 0 && s.err == nil; {
				s.keep(int(s.keep(1)[0]))
				left -= binary.BigEndian.Uint64(s.keep(8))
			}
		case recordZero, recordPage:
			if flags&recordSameBlock == 0 {
				s.block = string(s.read(int(s.read(1)[0])))
			}
			s.splitPage(offset, kind, add)
		default:
			s.fail("has an unknown kind of page")
		}
	}
}

func (s *splitter) splitPage(offset, kind uint64, add func(offset int64, page []byte) error) {
	page := zeroPage[:]
	if kind == recordPage {
		page = s.read(pageSize)
	} else if s.read(1)[0] != 0 {
		s.fail("has a page that is filled with other than zeros")
	}
	switch {
	case s.err != nil:
	case s.block == memoryBlock:
		s.err = add(int64(offset), page)
	default: // firmware
		s.write(append(append(binary.BigEndian.AppendUint64(nil, offset|recordPage), byte(len(s.block))), s.block...))
		s.write(page)
	}
}

// read returns bytes that are good until the next call.
func (s *splitter) read(n int) []byte {
	if n > len(s.space) {
		s.fail("has a name that is too long")
		return nil
	}
	if s.err == nil {
		if _, err := io.ReadFull(s.in, s.space[:n]); err != nil {
			s.err = fmt.Errorf("QEMU's snapshot ends early: %w", err)
		}
	}
	if s.err != nil {
		clear(s.space[:n])
	}
	return s.space[:n]
}

func (s *splitter) keep(n int) []byte {
	data := s.read(n)
	s.write(data)
	return data
}

func (s *splitter) write(data []byte) {
	if len(s.state) > maxState {
		s.fail("has too much beside memory")
	}
	if s.err == nil {
		s.state = append(s.state, data...)
	}
}

func (s *splitter) fail(what string) {
	if s.err == nil {
		s.err = errors.New("QEMU's snapshot " + what)
	}
}
