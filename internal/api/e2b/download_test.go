package e2b

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestARangeSelectsWhatTheStandardLibraryServes(t *testing.T) {
	headers := rapid.StringMatching(`bytes=([0-9]{0,2}-[0-9]{0,2}|[-0-9, +]{0,5}|[0-9]{18,20}-[0-9]{0,20})`)
	rapid.Check(t, func(t *rapid.T) {
		header, content := headers.Draw(t, "header"), rapid.SliceOfN(rapid.Byte(), 1, 60).Draw(t, "content")
		part, ok := parseRange(header)
		if !ok {
			return
		}
		request, served := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Header.Set("Range", header)
		http.ServeContent(served, request, "", time.Time{}, bytes.NewReader(content))
		start, length := part.Within(int64(len(content)))
		if refused := served.Code == http.StatusRequestedRangeNotSatisfiable; refused != (length == 0) ||
			!refused && !bytes.Equal(served.Body.Bytes(), content[start:start+length]) {
			t.Fatalf("%q selects %d bytes from %d, but is served as %d %q", header, length, start, served.Code, served.Body)
		}
	})
}

func TestOnlyAClientThatAsksForGzipAloneGetsIt(t *testing.T) {
	for accepted, want := range map[string][2]bool{
		"":                          {false, true},
		"gzip":                      {true, true},
		"GZIP; q=0.5":               {true, true},
		"gzip, deflate":             {false, true},
		"gzip;q=0":                  {false, true},
		"*":                         {false, true},
		"br":                        {false, true},
		"br, gzip, identity;q=0":    {true, true},
		"br, identity;q=0":          {false, false},
		"*;q=0":                     {false, false},
		"*;q=0, identity;q=nothing": {false, false},
	} {
		if compress, acceptable := chooseEncoding(accepted); [2]bool{compress, acceptable} != want {
			t.Errorf("%q: compress %v, acceptable %v", accepted, compress, acceptable)
		}
	}
}
