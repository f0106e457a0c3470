package front

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const maxRun = 64

// address is a link.Sender for a worker that may not be enrolled.
type address struct {
	front *Front
	at    string
}

func (a address) Send(ctx context.Context, name string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, pollPatience)
	defer cancel()
	return link.Post(ctx, a.front.transport, a.at, name, nil, body)
}

func (f *Front) startPolling(at string) context.CancelFunc {
	ctx, stop := context.WithCancel(f.closing)
	tried := sync.OnceFunc(func() {
		f.roster.mu.Lock()
		defer f.roster.mu.Unlock()
		f.roster.unpolled--
	})
	f.work.Go(func() {
		f.repeat(ctx, pollEvery, f.Log.With("task", "polling a worker", "address", at), func(ctx context.Context) error {
			defer tried()
			return f.poll(ctx, address{f, at})
		})
	})
	return stop
}

// at returns the run that has an address, if one does, and the name that Kubernetes has for it.
func (f *Front) at(address string) (run *Worker, name string) {
	f.roster.mu.Lock()
	defer f.roster.mu.Unlock()
	for _, w := range f.roster.workers {
		if w.Address == address && (run == nil || w.Epoch > run.Epoch) {
			run = w
		}
	}
	return run, f.roster.found[address]
}

func (f *Front) poll(ctx context.Context, to address) error {
	polling := link.Polling{Front: f.Address, Leaving: f.leaving.Load()}
	status, err := link.Poll.Do(ctx, to, polling)
	w, name := f.at(to.at)
	if err == nil && w != nil && w.Run == status.Run {
		w.noteAlive() // even if this front cannot work with it
	}
	if err == nil && (status.Protocol != link.Protocol || status.Run == "" || len(status.Run) > maxRun) {
		err = fmt.Errorf("it speaks version %d of the cluster's protocol, and this front speaks %d", status.Protocol, link.Protocol)
	}
	if err != nil {
		if w != nil {
			w.shun()
		}
		return err
	}
	polling.Run = status.Run
	if status.Enrolled && (w == nil || w.Run != status.Run) {
		if w, err = f.findRun(ctx, status.Run); err != nil {
			return err
		}
		if polling.Retired = w == nil; polling.Retired {
			return link.Poll.Send(ctx, to, polling)
		}
		if w.Address != to.at { // one worker under two addresses, of which the other is polled too
			return nil
		}
	}
	if !status.Enrolled {
		if name == "" { // only Kubernetes says who is a worker
			return nil
		}
		if w, err = f.enrol(ctx, to, store.Worker{Name: name, Address: to.at, Run: status.Run}); err != nil {
			return err
		}
		polling.Enrolment = &link.Enrolment{Name: w.Name, Epoch: w.Epoch, Token: f.tokenOf(w.Worker)}
		if polling.Enrolment.TokenKey, polling.Enrolment.Authority, err = f.control.Shared(); err != nil {
			return err
		}
		if status, err = link.Poll.Do(ctx, to, polling); err != nil || status.Run != w.Run {
			return err
		}
	}
	w.noteAlive()
	w.noteStatus(status)
	return nil
}

// findRun returns nil for one that has been retired.
func (f *Front) findRun(ctx context.Context, run string) (*Worker, error) {
	rows, err := f.Store.Workers(ctx, []int64{})
	for _, row := range rows {
		if row.Run == run {
			return f.learn(row), nil
		}
	}
	return nil, err
}

// enrol first retires an earlier run at the same address, which is then known to have died.
func (f *Front) enrol(ctx context.Context, to address, run store.Worker) (*Worker, error) {
	for range 2 {
		row, isNew, err := f.Store.EnrolWorker(ctx, run)
		if errors.Is(err, store.ErrNotFound) {
			continue // another front has just retired the earlier one
		}
		if err != nil {
			return nil, err
		}
		if isNew {
			f.Log.Info("a worker has joined", "worker", row.Name, "epoch", row.Epoch)
			f.control.NoteWorker("worker.join", row, nil)
		}
		if row.Run == run.Run {
			return f.learn(row), nil
		}
		// This front's news may be the older of the two.
		now, err := link.Poll.Do(ctx, to, link.Polling{Front: f.Address, Leaving: f.leaving.Load()})
		if err != nil || now.Run != run.Run {
			return nil, cmp.Or(err, errors.New("the worker has started again since it was polled"))
		}
		if err := f.retire(ctx, f.learn(row), 0, "worker.lost"); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("an earlier run still has the worker's address")
}

func (f *Front) tokenOf(w store.Worker) string {
	mac := hmac.New(sha256.New, f.Key)
	fmt.Fprintf(mac, "worker %d %s", w.Epoch, w.Run)
	return fmt.Sprintf("%d.%x", w.Epoch, mac.Sum(nil))
}
