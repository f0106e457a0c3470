package link

import "github.com/caisson-sandbox/caisson/internal/store"

// A worker's calls about cassettes. The string is a loan's ID.
const (
	BorrowCassette Call[store.Loan, None] = "borrow-cassette"
	ReturnCassette Call[string, None]     = "return-cassette"
)
