package httpio

import (
	"io"
	"net/http"
	"time"
)

// SteadyBody returns a body of any length, which fails if the client sends nothing for a while.
func SteadyBody(w http.ResponseWriter, r *http.Request) io.Reader {
	return steadyBody{r.Body, http.NewResponseController(w)}
}

type steadyBody struct {
	body       io.Reader
	controller *http.ResponseController
}

func (s steadyBody) Read(p []byte) (int, error) {
	_ = s.controller.SetReadDeadline(time.Now().Add(bodyTimeout))
	n, err := s.body.Read(p)
	if err == nil || err == io.EOF { //nolint:errorlint // as io.Reader requires
		_ = s.controller.SetReadDeadline(time.Time{}) // or it would cancel a slow answer
	}
	return n, err
}
