package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/mod/sumdb/tlog"
)

// Exported is what a good export holds.
type Exported struct {
	ExportHeader
	Records int `json:"records"`
	// Created and Ended say whether it has the sandbox's first record and its end.
	Created bool `json:"created"`
	Ended   bool `json:"ended"`
}

// VerifyExport checks every byte of an export. With no key, it takes the export's word for whose it is.
func VerifyExport(from io.Reader, key string) (all Exported, err error) {
	counted := &countingReader{Reader: from}
	lines, content := wholeLines(counted), sha256.New()
	if !lines.Scan() || json.Unmarshal(lines.Bytes(), &all.ExportHeader) != nil || all.Format != exportFormat {
		return all, errors.Join(lines.Err(), damage("line 1 is not the header of an export"))
	}
	if all.Version != formatVersion {
		return all, damage("it has version %d, and this Caisson reads version %d", all.Version, formatVersion)
	}
	if key != "" && key != all.Key {
		return all, damage("it is signed with the key %.200q, not the one given", all.Key)
	}
	tree, signed := openCheckpoint(all.Note, all.Key)
	if !signed || tree.N != all.Size {
		return all, damage("line 1: the checkpoint is not signed with the export's key")
	}
	consumed, last := 0, int64(-1)
	for number := 2; ; number++ {
		fmt.Fprintf(content, "%s\n", lines.Bytes())
		if consumed += len(lines.Bytes()) + 1; !lines.Scan() {
			return all, errors.Join(lines.Err(), damage("it ends at line %d without its signature: it has been cut short", number))
		}
		if bytes.HasPrefix(lines.Bytes(), []byte(trailerStart)) {
			break
		}
		var record exportRecord
		if json.Unmarshal(lines.Bytes(), &record) != nil {
			return all, damage("line %d is not a record", number)
		}
		event := parseLine(record.Index, record.Event)
		switch {
		case tlog.CheckRecord(record.Proof, tree.N, tree.Hash, record.Index, tlog.RecordHash(record.Event)) != nil:
			return all, damage("line %d: record %d or its proof has been changed", number, record.Index)
		case record.Index <= last:
			return all, damage("line %d: record %d is repeated or out of order", number, record.Index)
		case event.Sandbox != all.Sandbox:
			return all, damage("line %d: record %d is not of the sandbox that the header names", number, record.Index)
		}
		last, all.Records = record.Index, all.Records+1
		all.Created, all.Ended = all.Created || event.Action == "sandbox.create", all.Ended || endsSandbox(event.Action)
	}
	if err := checkTrailer(lines.Bytes(), all.Key, statementOf(all.Records, content)); err != nil {
		return all, err
	}
	if consumed += len(lines.Bytes()) + 1; lines.Scan() || counted.bytes != consumed {
		return all, damage("something follows its signature")
	}
	return all, lines.Err()
}

func checkTrailer(line []byte, key, want string) error {
	var trailer struct{ Signature string }
	_ = json.Unmarshal(line, &trailer) // then nothing is signed
	statement, signed := openNote(trailer.Signature, key)
	// One signature, spelled one way.
	if !signed || !bytes.Equal(line, trailerOf(trailer.Signature)) || strings.Count(trailer.Signature, "\n") != strings.Count(statement, "\n")+2 {
		return damage("its signature, in the last line, is not valid")
	}
	if got, wanted := strings.Split(statement, "\n"), strings.Split(want, "\n"); len(got) == len(wanted) && got[1] != wanted[1] {
		return damage("it was signed with %.40s, and has %s", got[1], wanted[1])
	}
	if statement != want {
		return damage("it has been changed since it was signed")
	}
	return nil
}

type countingReader struct {
	io.Reader
	bytes int
}

func (c *countingReader) Read(into []byte) (int, error) {
	n, err := c.Reader.Read(into)
	c.bytes += n
	return n, err
}
