// Package durable has what makes a change to a file or a folder outlast a power cut.
package durable

import "os"

// Sync waits until a file's content, or a folder's names, are on disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
