package admin

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// parameter is one of a query, and where its value goes: a pointer to a string, a time, a number or a bool.
// A pointer to a number's pointer leaves that nil if the parameter is absent.
type parameter struct {
	name string
	into any
}

// readQuery refuses any other parameter, and one that is given twice, since a mistyped filter would pass for none.
func readQuery(r *http.Request, known []parameter) error {
	query := r.URL.Query()
	for _, name := range slices.Sorted(maps.Keys(query)) {
		at := slices.IndexFunc(known, func(p parameter) bool { return p.name == name })
		if at < 0 {
			var names []string
			for _, p := range known {
				names = append(names, p.name)
			}
			return fault.New(fault.Invalid, "there is no parameter %.64q: this route takes %s", name, strings.Join(names, ", "))
		}
		if len(query[name]) > 1 {
			return fault.New(fault.Invalid, "%s is given more than once", name)
		}
		if form, err := known[at].set(query.Get(name)); err != nil {
			return fault.New(fault.Invalid, "%s cannot be %.64q: give %s", name, query.Get(name), form)
		}
	}
	return nil
}

// set also says what form a value must have.
func (p parameter) set(value string) (form string, err error) {
	form = "a whole number"
	switch into := p.into.(type) {
	case *string:
		*into = value
	case *int:
		*into, err = strconv.Atoi(value)
	case *int64:
		*into, err = strconv.ParseInt(value, 10, 64)
	case **int64:
		*into = new(int64)
		**into, err = strconv.ParseInt(value, 10, 64)
	case *bool:
		form = "true or false"
		*into, err = strconv.ParseBool(cmp.Or(value, "true"))
	case *time.Time:
		form = "a time such as 2026-01-31T12:00:00Z"
		*into, err = time.Parse(time.RFC3339, value)
	default:
		panic(fmt.Sprintf("the parameter %s cannot go into a %T", p.name, into))
	}
	return form, err
}
