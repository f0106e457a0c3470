package rootfs

import (
	"bufio"
	"context"
	"io"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/erofs"
	"gvisor.dev/gvisor/pkg/marshal"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	blockBits = 12
	blockSize = 1 << blockBits
	// slotsPerInode is how many inode numbers an extended inode takes.
	slotsPerInode = erofs.InodeExtendedSize >> erofs.InodeSlotBits
)

// direntTypes are EROFS's own numbers.
var direntTypes = map[uint32]uint8{unix.S_IFREG: 1, unix.S_IFDIR: 2, unix.S_IFLNK: 7}

// Packer writes trees to one file, as EROFS images that gVisor can map: with no compression, no
// extended attributes and no inlined tails. The first image depends on nothing but its tree. Each
// later one replaces it, and costs only the files that are new.
type Packer struct {
	file io.WriterAt
	// next is the first free block. Block 0 has the superblock.
	next   int64
	placed map[extent]uint32
}

// NewPacker returns a packer for an empty file.
func NewPacker(file io.WriterAt) *Packer {
	return &Packer{file: file, next: 1, placed: map[extent]uint32{}}
}

// Size returns that of the file.
func (p *Packer) Size() int64 { return p.next * blockSize }

// inode is a node with its place in the image.
type inode struct {
	*Node
	parent *inode
	index  int
	links  uint32
}

// nid leaves out number 0, which readdir takes for an empty entry.
func (i *inode) nid() uint64 { return uint64(i.index+1) * slotsPerInode }

// number lists the nodes, the root first: its number must fit in 16 bits.
func number(root *Node) ([]*inode, map[*Node]*inode) {
	all := []*inode{{Node: root, links: 2}}
	all[0].parent = all[0]
	byNode := map[*Node]*inode{root: all[0]}
	var visit func(dir *inode)
	visit = func(dir *inode) {
		for _, name := range dir.Names() {
			node := dir.children[name]
			if byNode[node] == nil {
				byNode[node] = &inode{Node: node, parent: dir, index: len(all)}
				all = append(all, byNode[node])
			}
			if byNode[node].links++; node.IsDir() {
				byNode[node].links++
				dir.links++
				visit(byNode[node])
			}
		}
	}
	visit(all[0])
	return all, byNode
}

// Pack writes a tree. After an error the packer is of no further use.
func (p *Packer) Pack(ctx context.Context, tree *Tree) error {
	all, byNode := number(tree.root)
	out := bufio.NewWriterSize(io.NewOffsetWriter(p.file, p.Size()), 1<<20)
	table := make([]byte, erofs.InodeExtendedSize, (len(all)+1)*erofs.InodeExtendedSize)
	for _, i := range all {
		content := i.content
		if i.IsDir() {
			content = NewFile(0, listing(i, byNode)).content
		} else if i.IsLink() {
			content = NewFile(0, i.Target).content
		}
		address, placed := p.placed[content]
		if !placed && content.size > 0 {
			if address = uint32(p.next); i.IsFile() {
				p.placed[content] = address
			}
			if err := p.appendBlocks(ctx, out, content); err != nil {
				return err
			}
		}
		table = append(table, marshal.Marshal(&erofs.InodeExtended{
			Format: erofs.InodeLayoutExtended, Mode: uint16(i.Mode), Size: uint64(content.size), RawBlockAddr: address,
			Ino: uint32(i.index + 1), UID: i.UID, GID: i.GID, Mtime: uint64(i.Modified), Nlink: i.links,
		})...)
	}
	super := erofs.SuperBlock{
		Magic: erofs.SuperBlockMagicV1, BlockSizeBits: blockBits, RootNid: uint16(all[0].nid()), Inodes: uint64(len(all)),
		MetaBlockAddr: uint32(p.next),
	}
	if err := p.appendBlocks(ctx, out, NewFile(0, string(table)).content); err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	super.Blocks = uint32(p.next)
	_, err := p.file.WriteAt(marshal.Marshal(&super), erofs.SuperBlockOffset)
	return err
}

var padding [blockSize]byte

func (p *Packer) appendBlocks(ctx context.Context, out *bufio.Writer, content extent) error {
	if p.next += (content.size + blockSize - 1) / blockSize; p.next >= math.MaxUint32 {
		return fault.New(fault.TooLarge, "the image is larger than the 16TiB that its format can hold")
	}
	source := io.NewSectionReader(content.source, content.offset, content.size)
	for left := content.size; left > 0; left -= 64 << 20 {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := io.CopyN(out, source, min(left, 64<<20)); err != nil {
			return err
		}
	}
	_, err := out.Write(padding[:-content.size&(blockSize-1)])
	return err
}

// listing returns a folder's blocks. Each has its entries and then their names, all in order.
func listing(dir *inode, byNode map[*Node]*inode) string {
	names := append(dir.Names(), ".", "..")
	slices.Sort(names)
	var blocks strings.Builder
	for len(names) > 0 {
		blocks.Write(padding[:-blocks.Len()&(blockSize-1)])
		count := 0
		for used := 0; count < len(names) && used+erofs.DirentSize+len(names[count]) <= blockSize; count++ {
			used += erofs.DirentSize + len(names[count])
		}
		nameOffset := count * erofs.DirentSize
		for _, name := range names[:count] {
			entry := byNode[dir.children[name]]
			switch name {
			case ".":
				entry = dir
			case "..":
				entry = dir.parent
			}
			blocks.Write(marshal.Marshal(&erofs.Dirent{
				NidLow: uint32(entry.nid()), NameOff: uint16(nameOffset), FileType: direntTypes[entry.Mode&unix.S_IFMT],
			}))
			nameOffset += len(name)
		}
		blocks.WriteString(strings.Join(names[:count], ""))
		names = names[count:]
	}
	return blocks.String()
}
