package admin

import (
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

func TestAQueryIsReadWholeOrRefused(t *testing.T) {
	type query struct {
		team  string
		limit int
		after int64
		from  *int64
		last  bool
		since time.Time
	}
	read := func(text string) (q query, err error) {
		err = readQuery(httptest.NewRequest("GET", "/?"+text, nil), []parameter{
			{"team", &q.team}, {"limit", &q.limit}, {"after", &q.after}, {"from", &q.from}, {"last", &q.last}, {"since", &q.since},
		})
		return q, err
	}
	for text, want := range map[string]query{
		"":            {},
		"from=0&last": {from: new(int64), last: true},
		"team=data&limit=2&after=3&last=false&since=1970-01-01T00:00:04Z": {team: "data", limit: 2, after: 3, since: time.Unix(4, 0).UTC()},
	} {
		if got, err := read(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
	for text, why := range map[string]string{
		"teem=data":     `no parameter "teem": this route takes team, limit`,
		"team=a&team=b": "team is given more than once",
		"from=":         `from cannot be "": give a whole number`,
		"last=perhaps":  "give true or false",
		"since=today":   "give a time",
	} {
		if _, err := read(text); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), why) {
			t.Errorf("%q gave %v, want %q", text, err, why)
		}
	}
}
