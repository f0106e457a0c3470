package template

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const (
	recordVersion = 1

	erofsMagic       = 0xe0f5e1e2
	erofsMagicOffset = 1024
)

// A record says which image came of a recipe or of an imported file.
type record struct {
	Version int       `json:"version"`
	Digest  string    `json:"digest"`
	Size    int64     `json:"size"`
	Source  fileStamp `json:"source,omitzero"`
}

// A fileStamp changes whenever a file is written or replaced.
type fileStamp struct {
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
	Changed  int64  `json:"changed"`
}

// Import copies an EROFS file to its digest-named path in the cache. Importing an unchanged file again
// does not read it.
func (c *Cache) Import(file string) (Image, error) {
	image, err := c.importFile(file)
	if err != nil {
		return Image{}, fmt.Errorf("import image %s: %w", file, err)
	}
	return image, nil
}

func (c *Cache) importFile(file string) (Image, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return Image{}, err
	}
	// The stamp and the copy come from one descriptor, in case the file is replaced meanwhile.
	source, err := os.Open(file)
	if err != nil {
		return Image{}, err
	}
	defer source.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(source.Fd()), &stat); err != nil {
		return Image{}, err
	}
	stamp := fileStamp{Inode: stat.Ino, Size: stat.Size, Modified: stat.Mtim.Nano(), Changed: stat.Ctim.Nano()}
	recordPath := c.path("imports", fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(file))))
	if image, ok, err := c.recall(recordPath, stamp); ok || err != nil {
		return image, err
	}

	if err := c.makeDirs("images", "imports"); err != nil {
		return Image{}, err
	}
	temp, err := os.CreateTemp(c.path("imports"), ".copy-")
	if err != nil {
		return Image{}, err
	}
	defer os.Remove(temp.Name())
	_, err = io.Copy(temp, source)
	if err := errors.Join(err, temp.Close()); err != nil {
		return Image{}, err
	}
	image, err := c.adopt(temp.Name())
	if err != nil {
		return Image{}, err
	}
	return image, remember(recordPath, image, stamp)
}

// adopt moves an EROFS file that is already on the cache's file system to its digest-named path.
// If that image is there already, the file stays where it is.
func (c *Cache) adopt(path string) (Image, error) {
	file, err := os.Open(path)
	if err != nil {
		return Image{}, err
	}
	defer file.Close()
	var magic [4]byte
	if _, err := file.ReadAt(magic[:], erofsMagicOffset); err != nil && !errors.Is(err, io.EOF) {
		return Image{}, err
	}
	if binary.LittleEndian.Uint32(magic[:]) != erofsMagic {
		return Image{}, errors.New("not an EROFS image")
	}
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	if err != nil {
		return Image{}, err
	}
	image := c.image(hex.EncodeToString(hash.Sum(nil)), size)
	if image.present() {
		return image, nil
	}
	if err := file.Chmod(0o444); err != nil {
		return Image{}, err
	}
	return image, syncAndRename(path, image.Path)
}

func (c *Cache) image(digest string, size int64) Image {
	return Image{Path: c.path("images", digest+".erofs"), Digest: digest, Size: size}
}

func (i Image) present() bool {
	info, err := os.Stat(i.Path)
	return err == nil && info.Size() == i.Size
}

// recall returns the image that the record at path names. A record that is damaged, of another version
// or of another source, or whose image is gone, counts as absent: the image can be made again.
func (c *Cache) recall(path string, source fileStamp) (Image, bool, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Image{}, false, nil
	}
	if err != nil {
		return Image{}, false, fmt.Errorf("read the template cache: %w", err)
	}
	var r record
	valid := json.Unmarshal(data, &r) == nil && r.Version == recordVersion && r.Source == source
	if image := c.image(r.Digest, r.Size); valid && image.present() {
		return image, true, nil
	}
	return Image{}, false, nil
}

func remember(path string, image Image, source fileStamp) error {
	data, err := json.Marshal(record{Version: recordVersion, Digest: image.Digest, Size: image.Size, Source: source})
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o644, renameio.WithTempDir(filepath.Dir(path)))
}

// syncAndRename gives a file its final name only once all of it is on disk.
func syncAndRename(from, to string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(from, to)
}
