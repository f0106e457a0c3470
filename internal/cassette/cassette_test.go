package cassette

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

type talk struct{ method, url, body, answer string }

func (c talk) request() *http.Request {
	request := httptest.NewRequest(c.method, c.url, strings.NewReader(c.body))
	request.Header.Set("Authorization", "Bearer header-credential")
	return request
}

func record(t *testing.T, talks ...talk) (Library, *Player) {
	t.Helper()
	library := Library{t.TempDir()}
	recorder, err := library.Record("tape")
	must(t, err)
	must(t, recorder.Begin(Header{Seed: 7, Env: map[string]string{"API_KEY": "env-credential"}}))
	for _, c := range talks {
		response, err := recorder.Exchange(c.request(), func(request *http.Request) *http.Response {
			_, _ = io.Copy(io.Discard, request.Body)
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(c.answer))}
		})
		must(t, err)
		if got, err := io.ReadAll(response.Body); err != nil || string(got) != c.answer {
			t.Fatalf("recording changed the answer to %.100q, %v", got, err)
		}
		must(t, response.Body.Close())
	}
	if _, err := library.Play("tape", nil); err == nil {
		t.Error("it played while it was being recorded")
	}
	must(t, recorder.Close())
	player, err := library.Play("tape", nil)
	must(t, err)
	t.Cleanup(func() { player.Close() })
	return library, player
}

// play returns the answer, or else the error's words.
func play(t *testing.T, p *Player, c talk) string {
	t.Helper()
	response, err := p.Exchange(c.request(), nil)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(t, err)
	return string(answer)
}

func TestWhatIsRecordedPlaysBackInOrder(t *testing.T) {
	talks := []talk{
		{"POST", "https://a.test/chat", `{"n":1}`, "data: é\n\ndata: [DONE]\n\n"},
		{"POST", "https://a.test/chat", `{"n":1}`, "second"},
		{"PUT", "https://a.test/bytes", "\xff\x00", "\x00\xfe"},
		{"GET", "https://a.test/large", "", strings.Repeat("x", int(maxInline)+1)},
		{"GET", "http://b.test:8080/empty", "", ""},
	}
	_, player := record(t, talks...)
	for _, c := range append(talks, talks[4]) { // a read may be repeated
		if got := play(t, player, c); got != c.answer {
			t.Errorf("%s played as %.200q", c.url, got)
		}
	}
	if got := play(t, player, talks[0]); !strings.Contains(got, "all have been played") || player.Header.Seed != 7 {
		t.Errorf("a write once too often gave %q, with the seed %d", got, player.Header.Seed)
	}
}

func TestVolatilePartsAreIgnoredAndAMissShowsTheNearest(t *testing.T) {
	_, player := record(t,
		talk{"POST", "https://a.test/other", `{"city":"Rome"}`, "other"},
		talk{"POST", "https://a.test/chat?a=1&nonce=1", `{"city":"Oslo","tool_call_id":"a","note":"call_1a at 2026-01-02T03:04:05Z"}`, "hit"},
	)
	const url, body = "https://a.test/chat?nonce=2&a=1", `{"note": "call_2b at 2027-02-03T04:05:06Z", "tool_call_id": "b", "city": "Oslo"}`
	miss := play(t, player, talk{method: "POST", url: url, body: strings.Replace(body, "Oslo", "Rome", 1)})
	if !strings.Contains(miss, `- "city": "Oslo"`) || !strings.Contains(miss, `+ "city": "Rome"`) {
		t.Errorf("a miss gave %s", miss)
	}
	if got := play(t, player, talk{method: "POST", url: url, body: body}); got != "hit" {
		t.Errorf("got %s", got)
	}
}

// The bytes allocated should not grow with the number of fields.
func BenchmarkALargeForm(b *testing.B) {
	for _, fields := range []int{1, 1000} {
		form := "a=" + strings.Repeat("x", 1<<20) + strings.Repeat("&b=1", fields)
		b.Run(fmt.Sprint(fields), func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				if canonicalForm(form) != strings.ReplaceAll(form, "&", "\n")+"\n" {
					b.Fatal("the form has changed")
				}
			}
		})
	}
}

func TestBlobsCountAcrossAResumeAndGoWithTheirRecording(t *testing.T) {
	const size = int64(maxInline) + 1
	library, player := record(t, talk{"GET", "https://a.test/large", "", strings.Repeat("x", int(size))})
	must(t, player.Close())
	resume, begin := func(r *Recorder) error { return r.Continue() }, func(r *Recorder) error { return r.Begin(Header{}) }
	for i, step := range []struct {
		open    func(*Recorder) error
		counted int64
		kept    int
	}{{resume, size, 1}, {begin, 0, 1}, {resume, 0, 1}, {begin, 0, 0}} {
		recorder, err := library.Record("tape")
		must(t, err)
		must(t, step.open(recorder))
		must(t, recorder.Close())
		blobs, err := os.ReadDir(filepath.Join(recorder.dir, blobsDir))
		if err != nil || recorder.inBlobs != step.counted || len(blobs) != step.kept {
			t.Errorf("step %d counts %d bytes and keeps %d blobs: %v", i, recorder.inBlobs, len(blobs), err)
		}
	}
}

func TestACassetteHoldsNoCredential(t *testing.T) {
	library, _ := record(t, talk{
		"POST", "https://a.test/?api_key=query-credential", "env-credential",
		`{"echo":"header-credential","link":"/?t=minted-credential","access_token":"minted-credential"}`,
	})
	if written, err := os.ReadFile(filepath.Join(library.Dir, "tape", entriesFile)); err != nil || strings.Contains(string(written), "-credential") {
		t.Errorf("got %s, %v", written, err)
	}
}

func TestNamesStayInTheLibrary(t *testing.T) {
	for _, name := range []string{"", ".", "..", "../a", "a/b", "a\n"} {
		if dir, err := (Library{"library"}).dirOf(name); err == nil {
			t.Errorf("%q is %s", name, dir)
		}
	}
}

const headerLine = `{"header":{"version":1}}` + "\n"

var damage = map[string]string{
	"":                               "does not start with a header",
	`{"step":"1"}` + "\n":            "does not start with a header",
	`{"header":{"version":2}}`:       "format 2",
	headerLine + "\n<<<<<<< HEAD\n":  "line 3",
	headerLine + `{"exchange":{"req`: "", // cut short by a crash
	"\uFEFF" + strings.ReplaceAll(headerLine, "\n", "\r\n\r\n"): "",
}

func TestDamageIsNamed(t *testing.T) {
	for text, want := range damage {
		if _, err := parseEntries(strings.NewReader(text), "tape"); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
	if _, err := (Body{Blob: "../" + entriesFile}).open(t.TempDir()); err == nil || !strings.Contains(err.Error(), "digest") {
		t.Errorf("a path in place of a digest gave %v", err)
	}
}

func FuzzCassette(f *testing.F) {
	for text := range damage {
		f.Add(text, "")
	}
	f.Add(headerLine+`{"exchange":{"request":{"method":"POST","url":"https://a.test/","body":{"text":["[1]"]}},"response":{"status":200,"cut":true}}}`, "[1]")
	f.Add(headerLine+`{"exchange":{"request":{"url":"%?%","headers":{"Content-Encoding":["gzip"]},"body":{"blob":".."}}}}`, `{"id":"\ud800"}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text, body string) {
		entries, err := parseEntries(strings.NewReader(text), "tape")
		if err != nil {
			return
		}
		player := &Player{dir: dir, reading: make(chan struct{}, 1), hosts: map[netaddr.Host]bool{}, byCanonical: map[[32]byte][]*take{}, keepable: maxAllKept}
		for _, entry := range entries {
			if entry.Exchange != nil {
				player.add(entry.Exchange)
			}
		}
		response, err := player.Exchange(talk{method: "POST", url: "https://a.test/", body: body}.request(), nil)
		if err == nil {
			response.Body.Close()
		} else if len(err.Error()) > 2*maxDifference {
			t.Errorf("a miss takes %d bytes to tell", len(err.Error()))
		}
	})
}
