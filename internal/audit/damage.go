package audit

import (
	"errors"
	"fmt"
)

// Damage says how a log or an export differs from what was signed. It names no path of the host.
type Damage struct{ What string }

func (d *Damage) Error() string { return d.What }

func damage(format string, args ...any) error { return &Damage{fmt.Sprintf(format, args...)} }

func isDamage(err error) bool {
	_, damaged := errors.AsType[*Damage](err)
	return damaged
}
