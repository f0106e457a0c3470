// Package meter rewrites a WebAssembly module so that it can always be stopped.
//
// wazero's own way leaves compiled code at every turn of every loop, which is
// slow, and never looks at recursion, which can run for years without a loop.
// Here loops, calls and bulk operations count down a global. About once a
// millisecond it runs out: the module then passes through Go, whose scheduler
// and collector cannot interrupt compiled code, and traps if it is to stop.
//
// All that is added goes at the end of its section, so no index changes.
package meter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// What a rewritten module exports beside its own.
const (
	// StopGlobal makes the module trap soon after it is set to 1.
	StopGlobal = "caisson:stop"
	// StartFunction is that of the start section, which would run before anything could set StopGlobal.
	StartFunction = "caisson:start"
)

const (
	header = "\x00asm\x01\x00\x00\x00"
	// Tables live outside the module's memory, and so outside its limit.
	maxTables    = 4
	maxTableSize = 1 << 20
	// maxLocals is that of browsers.
	maxLocals = 50_000
)

const (
	sectionCustom = iota
	sectionType
	sectionImport
	sectionFunction
	sectionTable
	sectionMemory
	sectionGlobal
	sectionExport
	sectionStart
	sectionElement
	sectionCode
	sectionData
	sectionDataCount
)

var sectionOrder = []byte{
	sectionType, sectionImport, sectionFunction, sectionTable, sectionMemory, sectionGlobal, sectionExport,
	sectionStart, sectionElement, sectionDataCount, sectionCode, sectionData, sectionCustom,
}

// Module is the result of a rewrite.
type Module struct {
	Binary []byte
	// ByGo is set if Go's linker made it.
	ByGo bool
}

// Rewrite takes time and memory in proportion to the module's size. It is no
// validator: what it accepts may still be refused by the compiler.
func Rewrite(module []byte) (result Module, err error) {
	switch {
	case bytes.HasPrefix(module, []byte("\x00asm\x0d\x00\x01\x00")):
		return result, errors.New("it is a component (WASI preview 2), and only preview 1 modules run here")
	case !bytes.HasPrefix(module, []byte(header)):
		return result, errors.New("it is not a WebAssembly module")
	}
	in := &reader{rest: module[len(header):], err: &err}
	sections := map[byte][]byte{}
	for in.more() {
		id, body := in.byte(), in.take(in.u32())
		if id == sectionCustom {
			custom := in.within(body)
			switch string(custom.take(custom.u32())) {
			case "name": // for stack traces
				sections[id] = body
			case "go:buildid":
				result.ByGo = true
			}
		} else if _, twice := sections[id]; twice || id > sectionDataCount {
			in.fail("section %d is repeated, or is not part of WebAssembly 2.0", id)
		} else {
			sections[id] = body
		}
	}
	if addMeter(in, sections); err != nil {
		return Module{}, err
	}
	size := len(header)
	for _, body := range sections {
		size += 6 + len(body)
	}
	result.Binary = append(make([]byte, 0, size), header...)
	for _, id := range sectionOrder {
		if body, present := sections[id]; present {
			result.Binary = appendSized(append(result.Binary, id), body)
		}
	}
	return result, nil
}

func addMeter(in *reader, sections map[byte][]byte) {
	open := func(id byte) (count uint32, items *reader) {
		if items = in.within(sections[id]); items.more() {
			count = items.count()
		}
		return count, items
	}
	// add returns the index of a new last item.
	add := func(id byte, item []byte) uint32 {
		count, items := open(id)
		sections[id] = slices.Concat(appendU32(nil, count+1), items.rest, item)
		return count
	}
	addGlobal := func() uint32 { return add(sectionGlobal, []byte{typeI32, 1, opI32Const, 0, opEnd}) }
	export := func(name string, kind byte, index uint32) {
		add(sectionExport, appendU32(append(appendSized(nil, []byte(name)), kind), index))
	}

	imported := countImports(open(sectionImport))
	sections[sectionTable] = capTables(open(sectionTable))
	if count, _ := open(sectionMemory); count == 0 {
		add(sectionMemory, []byte{1, 0, 0}) // growing it by nothing is the way into Go
	}
	m := meter{fuel: addGlobal(), scratch: addGlobal(), stop: addGlobal()}
	m.refuel = imported + add(sectionFunction, appendU32(nil, add(sectionType, []byte{0x60, 0, 0})))
	export(StopGlobal, kindGlobal, m.stop)
	if start, present := sections[sectionStart]; present {
		export(StartFunction, kindFunction, in.within(start).u32())
		delete(sections, sectionStart)
	}

	count, bodies := open(sectionCode)
	code := appendU32(make([]byte, 0, len(bodies.rest)*9/8), count+1)
	var body []byte
	for ; count > 0 && in.ok(); count-- {
		body = m.appendBody(body[:0], in.within(bodies.take(bodies.u32())))
		code = appendSized(code, body)
	}
	if bodies.more() {
		in.fail("there are bytes after the last function")
	}
	sections[sectionCode] = appendSized(code, m.refuelBody())
}

func countImports(count uint32, in *reader) uint32 {
	for left := count; left > 0 && in.ok(); left-- {
		from, name := in.take(in.u32()), in.take(in.u32())
		if in.byte() != kindFunction {
			in.fail("it imports %.64q from %.64q, which is not a function, as modules built for threads or for a browser do", name, from)
		}
		in.u32()
	}
	return count
}

func capTables(count uint32, in *reader) []byte {
	if count > maxTables {
		in.fail("it has more than %d tables", maxTables)
	}
	out := appendU32(nil, count)
	for ; count > 0 && in.ok(); count-- {
		element, hasMost, least, most := in.byte(), in.byte(), in.u32(), uint32(maxTableSize)
		if hasMost != 0 {
			most = min(most, in.u32())
		}
		if element != typeFuncRef && element != typeExternRef || hasMost > 1 || least > maxTableSize {
			in.fail("a table has more than %d elements, or is of a kind that WebAssembly 2.0 lacks", maxTableSize)
		}
		out = appendU32(appendU32(append(out, element, 1), least), most)
	}
	return out
}

func appendU32(to []byte, n uint32) []byte { return binary.AppendUvarint(to, uint64(n)) }

func appendSized(to, body []byte) []byte { return append(appendU32(to, uint32(len(body))), body...) }

// reader gives zeros after the first error, which all those of one module share.
type reader struct {
	rest []byte
	err  *error
}

func (r *reader) within(part []byte) *reader { return &reader{part, r.err} }

func (r *reader) ok() bool { return *r.err == nil }

func (r *reader) more() bool { return len(r.rest) > 0 && r.ok() }

func (r *reader) fail(format string, args ...any) {
	if r.rest = nil; r.ok() {
		*r.err = fmt.Errorf(format, args...)
	}
}

func (r *reader) take(n uint32) (taken []byte) {
	if uint64(n) > uint64(len(r.rest)) {
		r.fail("it is cut short")
		return nil
	}
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

func (r *reader) byte() byte {
	if taken := r.take(1); taken != nil {
		return taken[0]
	}
	return 0
}

func (r *reader) u32() uint32 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || size > 5 || n >= 1<<32 {
		r.fail("it is cut short, or a number is too large")
		return 0
	}
	r.rest = r.rest[size:]
	return uint32(n)
}

// count reads the length of a list, each of whose items takes at least a byte.
func (r *reader) count() uint32 {
	n := r.u32()
	if uint64(n) > uint64(len(r.rest)) {
		r.fail("a list claims %d items, which do not fit", n)
		return 0
	}
	return n
}

// skipNumbers passes over numbers of any width and sign.
func (r *reader) skipNumbers(count uint32) {
	for count > 0 && r.ok() {
		if r.byte() < 0x80 {
			count--
		}
	}
}
