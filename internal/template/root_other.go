//go:build !linux

package template

import (
	"context"
	"errors"
	"io"
)

func runAsRoot(context.Context, io.Writer, ...string) error {
	return errors.New("building a built-in template needs Linux")
}
