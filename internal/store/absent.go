package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// ErrAbsent is what every call on an Absent store returns.
var ErrAbsent = errors.New("a worker has no database")

// Absent returns the store of a cluster's worker, which must ask a front for records.
func Absent() *Store { return &Store{db: sql.OpenDB(absent{})} }

type absent struct{}

func (absent) Connect(context.Context) (driver.Conn, error) { return nil, ErrAbsent }
func (absent) Open(string) (driver.Conn, error)             { return nil, ErrAbsent }
func (a absent) Driver() driver.Driver                      { return a }
