package apiclient

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

// answering is a server that has one answer to everything.
type answering string

func (a answering) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(string(a)))}, nil
}

func TestACellHasAValueOnlyIfItsAnswerIsWhole(t *testing.T) {
	const result, end = `{"type":"result","text":"6"}` + "\n", `{"type":"end_of_execution"}` + "\n"
	for answer, want := range map[answering]string{
		result + end: "6", "": "", result: "", result + `{"type":`: "", result + `{"type":"error","name":"E"}` + end: "",
	} {
		sandbox := Sandbox{client: &Client{Transport: answer}}
		if got, err := sandbox.Evaluate(t.Context(), "2 * 3"); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q and %v", answer, got, err)
		}
	}
}
