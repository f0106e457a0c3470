package pods

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"testing"
	"time"
)

func TestASweepTakesWhatIsLeftOverAndNoMore(t *testing.T) {
	const long = time.Hour
	ago := func(d time.Duration) string { return time.Now().Add(-d).Format(time.RFC3339) }
	item := func(name, epoch, metadata, status string) string {
		return fmt.Sprintf(`{"metadata": {"name": %q, "labels": {%q: %q}, "creationTimestamp": %q %s}, "status": {%s}}`,
			name, epochLabel, epoch, ago(long), metadata, status)
	}
	evicted := func(since time.Duration) string {
		return `"containerStatuses": [{"state": {"terminated": {"finishedAt": null}}}], "conditions": [{"lastTransitionTime": "` + ago(since) + `"}]`
	}
	deleted := make(chan string, 10)
	n := servedBy(t, func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case r.Method == http.MethodDelete:
			deleted <- path.Base(r.URL.Path)
		case query.Get("continue") == "":
			fmt.Fprintf(w, `{"metadata": {"continue": "more"}, "items": [%s]}`, item("stuck", "1", `, "deletionTimestamp": "`+ago(long)+`"`, ""))
		case query.Has("fieldSelector"):
			fmt.Fprintf(w, `{"items": [%s, %s, %s]}`,
				item("just-evicted", "2", "", evicted(0)), item("evicted", "2", "", evicted(time.Minute)), item("unscheduled", "2", "", ""))
		default:
			fmt.Fprintf(w, `{"items": [%s, %s]}`, item("orphan", "1", "", ""), item("of-a-newcomer", "3", "", ""))
		}
	})
	epochs := []int64{2}
	must(t, n.Sweep(t.Context(), time.Minute, func(context.Context) ([]int64, error) {
		defer func() { epochs = []int64{2, 3} }()
		return epochs, nil
	}))
	var names []string
	for len(deleted) > 0 {
		names = append(names, <-deleted)
	}
	if !slices.Equal(names, []string{"orphan", "evicted", "unscheduled"}) {
		t.Errorf("it removed %v", names)
	}
}
