package meter

const (
	// tank is the fuel between two visits to Go. A unit is at most some 16 bytes of code, or 16 that are copied.
	tank      = 1 << 22
	unitShift = 4
	leastCost = 8
	// smallLeaf is the size up to which a function that calls none is charged to its callers.
	smallLeaf = 256
)

const (
	kindFunction  = 0
	kindGlobal    = 3
	typeI32       = 0x7f
	typeFuncRef   = 0x70
	typeExternRef = 0x6f
	typeNone      = 0x40

	opUnreachable  = 0x00
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opEnd          = 0x0b
	opBrTable      = 0x0e
	opCall         = 0x10
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opSelectTyped  = 0x1c
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opMemoryGrow   = 0x40
	opI32Const     = 0x41
	opF32Const     = 0x43
	opF64Const     = 0x44
	opI32LessThan  = 0x48
	opI32Sub       = 0x6b
	opI32ShiftDown = 0x76
	opBulk         = 0xfc
	opVector       = 0xfd
)

// meter holds the indexes of what is added: three globals, of which fuel is the first, and a function.
type meter struct{ fuel, scratch, stop, refuel uint32 }

func (m meter) refuelBody() []byte {
	body := []byte{0, opI32Const, 0, opMemoryGrow, 0, opDrop}
	body = append(appendU32(append(body, opGlobalGet), m.stop), opIf, typeNone, opUnreachable, opEnd)
	return append(appendU32(append(appendConst(body, tank), opGlobalSet), m.fuel), opEnd)
}

func appendConst(to []byte, n uint32) []byte {
	for to = append(to, opI32Const); n >= 0x40; n >>= 7 {
		to = append(to, byte(n)|0x80)
	}
	return append(to, byte(n))
}

// charge returns code that spends what the code of amount gives, and leaves the stack as it was.
func (m meter) charge(amount []byte) []byte {
	getFuel := appendU32([]byte{opGlobalGet}, m.fuel)
	code := append(append(make([]byte, 0, 40), getFuel...), amount...)
	code = append(appendU32(append(code, opI32Sub, opGlobalSet), m.fuel), getFuel...)
	return append(appendU32(append(code, opI32Const, 0, opI32LessThan, opIf, typeNone, opCall), m.refuel), opEnd)
}

// chargeLength goes before a bulk operation, whose length is on top of the stack.
func (m meter) chargeLength(to []byte) []byte {
	length := appendU32([]byte{opGlobalGet}, m.scratch)
	to = appendU32(append(to, opGlobalSet), m.scratch)
	return append(append(to, m.charge(append(length, opI32Const, unitShift, opI32ShiftDown))...), length...)
}

// appendBody charges each entry and each turn of a loop for the whole function, since no more can run before the next.
func (m meter) appendBody(out []byte, in *reader) []byte {
	whole := in.rest
	var locals uint64
	for groups := in.count(); groups > 0 && in.ok(); groups-- {
		locals += uint64(in.u32())
		in.byte()
	}
	if locals > maxLocals {
		in.fail("a function has more than %d locals", maxLocals)
	}
	charge := m.charge(appendConst(nil, leastCost+uint32(len(whole))>>unitShift))
	copied := 0
	copyUpTo := func(rest []byte) {
		out, copied = append(out, whole[copied:len(whole)-len(rest)]...), len(whole)-len(rest)
	}
	copyUpTo(in.rest)
	entry, calls := len(out), false
	out = append(out, charge...)

	for in.more() {
		before := in.rest
		switch op := in.byte(); op {
		case opLoop:
			skipBlockType(in)
			copyUpTo(in.rest)
			out = append(out, charge...)
		case opCall, opCallIndirect:
			calls = true
			in.skipNumbers(1 + uint32(op-opCall))
		case opGlobalGet, opGlobalSet:
			if index := in.u32(); index >= m.fuel {
				in.fail("a function uses the global %d, which the module lacks", index)
			}
		case opBulk:
			if skipBulk(in) {
				copyUpTo(before)
				out = m.chargeLength(out)
			}
		default:
			skipImmediates(op, in)
		}
	}
	copyUpTo(nil)
	if !calls && len(whole) <= smallLeaf {
		return append(out[:entry], out[entry+len(charge):]...)
	}
	return out
}

func skipBlockType(in *reader) {
	if in.more() && in.rest[0] > typeNone && in.rest[0] < typeExternRef {
		in.fail("a block has a type that WebAssembly 2.0 lacks")
	}
	in.skipNumbers(1)
}

func skipImmediates(op byte, in *reader) {
	switch {
	case op <= 0x01, op == 0x05, op == opEnd, op == 0x0f, op == opDrop, op == 0x1b, op >= 0x45 && op <= 0xc4, op == 0xd1:
	case op == opBlock, op == opIf:
		skipBlockType(in)
	case op == 0x0c, op == 0x0d, op >= 0x20 && op <= 0x26, op >= 0x3f && op <= 0x42, op == 0xd0, op == 0xd2:
		in.skipNumbers(1) // branches, variables, tables, the memory's size, integers and references
	case op >= 0x28 && op <= 0x3e:
		in.skipNumbers(2) // loads and stores
	case op == opBrTable:
		in.skipNumbers(in.count() + 1)
	case op == opSelectTyped:
		in.take(in.u32())
	case op == opF32Const:
		in.take(4)
	case op == opF64Const:
		in.take(8)
	case op == opVector:
		skipVector(in)
	default:
		in.fail("it has the instruction %#02x, which WebAssembly 2.0 lacks: build it without exceptions, threads, tail calls and GC", op)
	}
}

// skipBulk reports whether the operation takes a length.
func skipBulk(in *reader) bool {
	switch op := in.u32(); op {
	case 0, 1, 2, 3, 4, 5, 6, 7: // conversions
	case 9, 13, 15, 16: // data.drop, elem.drop, table.grow and table.size
		in.skipNumbers(1)
	case 11, 17: // fills
		in.skipNumbers(1)
		return true
	case 8, 10, 12, 14: // inits and copies
		in.skipNumbers(2)
		return true
	default:
		in.fail("it has the instruction 0xfc %d, which WebAssembly 2.0 lacks", op)
	}
	return false
}

func skipVector(in *reader) {
	switch op := in.u32(); {
	case op <= 11, op == 92, op == 93: // loads and stores
		in.skipNumbers(2)
	case op == 12, op == 13: // a constant and a shuffle
		in.take(16)
	case op >= 21 && op <= 34: // lanes
		in.take(1)
	case op >= 84 && op <= 91: // loads and stores of lanes
		in.skipNumbers(2)
		in.take(1)
	case op > 255:
		in.fail("it has the instruction 0xfd %d, which WebAssembly 2.0 lacks", op)
	}
}
