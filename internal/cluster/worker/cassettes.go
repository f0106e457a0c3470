package worker

import (
	"context"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// BorrowCassette implements control.Fronts.
func (f *Fronts) BorrowCassette(ctx context.Context, loan store.Loan) error {
	return link.BorrowCassette.Send(ctx, f, loan)
}

// ReturnCassette implements control.Fronts.
func (f *Fronts) ReturnCassette(ctx context.Context, loan string) error {
	return link.ReturnCassette.Send(ctx, f, loan)
}
