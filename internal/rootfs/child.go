package rootfs

// Child returns an entry of a folder, or nil. It follows no link.
func (n *Node) Child(name string) *Node {
	if n == nil {
		return nil
	}
	return n.children[name]
}
