package screen

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"time"
	"unicode/utf8"

	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/guard"
)

const (
	// Classified is the kind of the classifier's findings.
	Classified guard.Kind = "classifier"
	// Unanswered is the rule of the finding that stands for a classifier's failure.
	Unanswered = "unanswered"

	// window is the most text in one question, and overlap how much of it the next repeats.
	window, overlap = 64 << 10, 1 << 10
	maxAnswer       = 64 << 10
)

// A label goes into messages that a model reads, and may be an echo of the text.
var plainLabel = regexp.MustCompile(`^[A-Za-z0-9_./:-]{1,64}$`)

// Classifier is an operator's service that judges text and code.
type Classifier struct {
	URL     string
	Token   string
	Timeout time.Duration
	// FailOpen has a failure recorded, and not taken for a yes.
	FailOpen bool
	Client   *http.Client
	Log      *slog.Logger
}

// About says where a text comes from.
type About struct {
	Channel string `json:"channel"`
	Sandbox string `json:"sandbox,omitempty"`
	// Language is set for code.
	Language string `json:"language,omitempty"`
	// Scrubber keeps secrets from the classifier.
	Scrubber *guard.Guard `json:"-"`
}

// Judge returns the label of the first part of text that is flagged, and "" if none is.
// With Unanswered, flagged says whether that counts against the text.
func (c *Classifier) Judge(ctx context.Context, about About, text []byte) (label string, flagged bool) {
	text, _ = about.Scrubber.Text(text)
	for len(bytes.TrimSpace(text)) > 0 {
		end := runeBorder(text, window)
		label, err := c.ask(ctx, about, text[:end])
		if err != nil {
			if ctx.Err() == nil {
				c.Log.Warn("the classifier failed", "error", err)
			}
			return Unanswered, !c.FailOpen
		}
		if label != "" || end == len(text) {
			return label, label != ""
		}
		text = text[runeBorder(text, end-overlap):]
	}
	return "", false
}

// runeBorder returns the start of the character at or just before a place, or the text's end.
func runeBorder(text []byte, at int) int {
	if at >= len(text) {
		return len(text)
	}
	for least := max(0, at-utf8.UTFMax+1); at > least && !utf8.RuneStart(text[at]); {
		at--
	}
	return at
}

func (c *Classifier) ask(ctx context.Context, about About, text []byte) (label string, _ error) {
	question := struct {
		Type string `json:"type"`
		Text string `json:"text"`
		About
	}{"text", string(text), about}
	if about.Language != "" {
		question.Type = "code"
	}
	body, _ := json.Marshal(question) // it has only strings
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL, bytes.NewReader(body))
	if err != nil {
		return "", errors.New("its URL cannot be used")
	}
	if request.Header.Set("Content-Type", "application/json"); c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	request.Header["Idempotency-Key"] = nil // has the client try again if a kept connection was closed
	response, err := c.Client.Do(request)
	if err != nil {
		return "", errors.New(dial.Explain(err)) // the error has the URL, which may be a credential
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("it answered with status %d", response.StatusCode)
	}
	var answer struct {
		Flagged *bool  `json:"flagged"`
		Label   string `json:"label"`
	}
	body, _ = io.ReadAll(io.LimitReader(response.Body, maxAnswer)) // a part is no JSON
	switch {
	case json.Unmarshal(body, &answer) != nil || answer.Flagged == nil:
		return "", errors.New(`its answer is not like {"flagged": false}`)
	case !*answer.Flagged:
		return "", nil
	}
	return cmp.Or(plainLabel.FindString(answer.Label), "flagged"), nil
}

func (s *Screen) classify(text []byte) []guard.Finding {
	if s.Classifier == nil {
		return nil
	}
	label, flagged := s.Classifier.Judge(s.ctx, s.about, text)
	if label == "" {
		return nil
	}
	finding := guard.Finding{Kind: Classified, Rule: label, Action: guard.Record}
	if flagged {
		finding.Action = s.ClassifierAction
	}
	return []guard.Finding{finding}
}
