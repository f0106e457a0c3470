package disk

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const blockSize = 4096

// blocks hands out the blocks of one host file. Those that are free read as zeros.
type blocks struct {
	file *os.File
	// left is how many more may be used. A name counts as one, though it is kept in memory.
	left, total int64
	// next is the first that has never been used.
	next uint32
	free []uint32
}

func blocksFor(size int64) int64 { return size/blockSize + min(size%blockSize, 1) }

func (b *blocks) spend(count int64) error {
	if count > b.left {
		return unix.ENOSPC
	}
	b.left -= count
	return nil
}

// resize has a file's blocks fit a size. Files have no holes, so that a copy of them all is no larger than the disk.
func (b *blocks) resize(n *node, size int64) error {
	wanted := blocksFor(size)
	if size < n.size {
		if err := b.erase(n.blocks, size, int64(len(n.blocks))*blockSize-size); err != nil {
			return err
		}
		freed := n.blocks[wanted:]
		slices.Reverse(freed) // so that they come back in order
		b.free, b.left = append(b.free, freed...), b.left+int64(len(freed))
		n.blocks = slices.Clone(n.blocks[:wanted])
	} else if err := b.spend(wanted - int64(len(n.blocks))); err != nil {
		return err
	}
	for int64(len(n.blocks)) < wanted {
		if last := len(b.free) - 1; last >= 0 {
			n.blocks, b.free = append(n.blocks, b.free[last]), b.free[:last]
		} else {
			n.blocks, b.next = append(n.blocks, b.next), b.next+1
		}
	}
	n.size = size
	return nil
}

// eachRun calls do for each part of a range that is in one piece in the host's file.
func eachRun(list []uint32, offset, length int64, do func(at, done, size int64) error) error {
	for done := int64(0); done < length; {
		i, within := (offset+done)/blockSize, (offset+done)%blockSize
		at, size := int64(list[i])*blockSize+within, blockSize-within
		for ; size < length-done && list[i+1] == list[i]+1; i++ {
			size += blockSize
		}
		size = min(size, length-done)
		if err := do(at, done, size); err != nil {
			return err
		}
		done += size
	}
	return nil
}

func transfer(list []uint32, p []byte, offset int64, move func([]byte, int64) (int, error)) error {
	return eachRun(list, offset, int64(len(p)), func(at, done, size int64) error {
		_, err := move(p[done:done+size], at)
		return err
	})
}

var zeros [16 * blockSize]byte

func (b *blocks) erase(list []uint32, offset, length int64) error {
	return eachRun(list, offset, length, func(at, _, size int64) error {
		if unix.Fallocate(int(b.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, size) == nil {
			return nil
		}
		for end := at + size; at < end; at += int64(len(zeros)) { // the host's file system makes no holes
			if _, err := b.file.WriteAt(zeros[:min(int64(len(zeros)), end-at)], at); err != nil {
				return err
			}
		}
		return nil
	})
}
