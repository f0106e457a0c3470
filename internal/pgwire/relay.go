package pgwire

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	// These bound the prepared statements of one session, and of one name.
	maxRemembered, entryCost = 8 << 20, 200
	maxTexts                 = 10_000
	// readAhead is as long as the usual batch after a Bind.
	readAhead    = 4
	keptRefusals = 100
)

var prepareWord = regexp.MustCompile(`(?i)\bprepare\b`)

// session is a connection after its login.
type session struct {
	broker         *Broker
	guest, server  net.Conn
	user, database string

	// prepared lists, by name, every text that the server might have under it.
	// Whether a Parse took effect is the server's to know, so none is forgotten
	// unless that is certain.
	prepared   map[string][]string
	remembered int
	// midBatch is set from the first extended message until a Sync. An error in
	// between makes the server skip the rest.
	midBatch bool
	// justParsed holds the names whose Parse is in this batch.
	justParsed map[string]string

	// preparedInSQL is set once a statement has run that may have given a name another text.
	preparedInSQL bool

	// refusals holds the words for each refused statement, by its marker.
	refusals     sync.Map
	refused      int
	markerPrefix string
}

func newSession(broker *Broker, guest, server net.Conn, user, database string) *session {
	return &session{
		broker: broker, guest: guest, server: server, user: user, database: database,
		prepared: map[string][]string{}, justParsed: map[string]string{}, markerPrefix: "refused-by-caisson-" + rand.Text()[:8],
	}
}

func (s *session) relay(ctx context.Context, client *pgproto3.Backend) error {
	var answering sync.WaitGroup
	defer answering.Wait()
	defer s.server.Close()
	// left ends a wait for approval. What the client sent before it left still passes.
	left, leave := context.WithCancel(ctx)
	defer leave()
	answering.Go(func() {
		_ = s.passAnswers() // either way the session is over
		leave()
		s.guest.Close()
	})

	// Reading ahead notices a client that leaves while its statement is held.
	messages, done := make(chan []byte, readAhead), make(chan struct{})
	defer close(done)
	go func() {
		defer close(messages)
		defer leave()
		for {
			// The library reuses a message's memory, so each travels encoded.
			encoded, err := receiveEncoded(client)
			if err != nil {
				return
			}
			select {
			case messages <- encoded:
			case <-done:
				return
			}
		}
	}()
	for encoded := range messages {
		encoded, err := s.inspect(left, encoded)
		if err == nil {
			_, err = s.server.Write(encoded)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// receiveEncoded encodes a message afresh, so that the server reads it as we do.
func receiveEncoded(client *pgproto3.Backend) (encoded []byte, err error) {
	defer func() {
		if recover() != nil { // its parsers trust the lengths in a message
			err = errors.New("a message is malformed")
		}
	}()
	message, err := client.Receive()
	if err != nil {
		return nil, err
	}
	return message.Encode(nil)
}

// inspect returns the message to send. In place of one that is refused goes one
// that the server fails, so that the server itself keeps the transaction and
// the protocol in step.
func (s *session) inspect(ctx context.Context, encoded []byte) ([]byte, error) {
	wasMidBatch := s.midBatch
	switch kind, body := encoded[0], encoded[5:]; kind {
	case 'Q':
		var query pgproto3.Query
		if err := query.Decode(body); err != nil {
			return nil, err
		}
		clear(s.justParsed) // it may deallocate
		if marker := s.review(ctx, []string{query.String}, nil); marker != "" {
			return (&pgproto3.Query{String: "SELECT '" + marker + "'::pg_catalog.int4"}).Encode(nil)
		}
	case 'P':
		var parse pgproto3.Parse
		s.midBatch = true
		return encoded, errors.Join(parse.Decode(body), s.remember(&parse, wasMidBatch))
	case 'B':
		var bind pgproto3.Bind
		if err := bind.Decode(body); err != nil {
			return nil, err
		}
		s.midBatch = true
		if marker := s.review(ctx, s.textsOf(bind.PreparedStatement), describeParameters(&bind)); marker != "" {
			return (&pgproto3.Bind{PreparedStatement: marker}).Encode(nil)
		}
	case 'S':
		s.midBatch = false
		clear(s.justParsed)
	case 'D', 'E', 'C', 'H', 'd', 'c', 'f', 'X':
		s.midBatch = true
	default:
		return nil, fmt.Errorf("a message of type %q is not passed on", kind)
	}
	return encoded, nil
}

// key is a statement's name as the server keeps it.
func key(name string) string { return name[:min(len(name), 63)] }

func (s *session) remember(parse *pgproto3.Parse, midBatch bool) error {
	// The server would refuse such a message before it drops the statement of that name.
	if !utf8.ValidString(parse.Name) || !utf8.ValidString(parse.Query) {
		return errors.New("a statement is not UTF-8")
	}
	name := key(parse.Name)
	// The first message of a batch is never skipped, and replaces the unnamed statement even if it fails.
	if name == "" && !midBatch {
		for _, text := range s.prepared[name] {
			s.remembered -= len(text) + entryCost
		}
		delete(s.prepared, name)
	}
	if !slices.Contains(s.prepared[name], parse.Query) {
		s.prepared[name] = append(s.prepared[name], parse.Query)
		s.remembered += len(parse.Query) + entryCost
	}
	if s.justParsed[name] = parse.Query; s.remembered > maxRemembered || len(s.prepared[name]) > maxTexts {
		return errors.New("the session has prepared too many statements")
	}
	return nil
}

// textsOf returns what a Bind might run. One in the same batch as its Parse
// runs that text or, after an error, nothing.
func (s *session) textsOf(name string) []string {
	if text, ok := s.justParsed[key(name)]; ok {
		return []string{text}
	}
	if texts := s.prepared[key(name)]; texts != nil && (name == "" || !s.preparedInSQL) {
		return texts
	}
	return append([]string{fmt.Sprintf("EXECUTE %q", name)}, s.prepared[key(name)]...)
}

// review returns a marker if the statement is refused.
func (s *session) review(ctx context.Context, texts, parameters []string) (marker string) {
	statement := Statement{
		User: s.user, Database: s.database, Parameters: parameters, SQL: strings.Join(texts, "\n-- or, prepared under the same name:\n"),
		IsRead: !slices.ContainsFunc(texts, func(text string) bool { return !IsRead(text) }),
	}
	err := s.broker.Review(ctx, statement)
	if err == nil {
		s.preparedInSQL = s.preparedInSQL || !statement.IsRead && prepareWord.MatchString(statement.SQL)
		return ""
	}
	// A marker that the server skips is never seen again, so only the latest few are kept.
	s.refused++
	marker = fmt.Sprintf("%s%02d", s.markerPrefix, s.refused%keptRefusals)
	s.refusals.Store(marker, s.broker.Explain(err))
	return marker
}

func describeParameters(bind *pgproto3.Bind) []string {
	described := make([]string, len(bind.Parameters))
	for i, value := range bind.Parameters {
		formats := bind.ParameterFormatCodes
		switch {
		case value == nil:
			described[i] = "NULL"
		case len(formats) > 0 && formats[min(i, len(formats)-1)] == pgproto3.BinaryFormat:
			described[i] = fmt.Sprintf("binary 0x%x", value)
		default:
			described[i] = fmt.Sprintf("%q", value)
		}
	}
	return described
}

// passAnswers copies the server's messages, and rewords the errors that markers caused.
func (s *session) passAnswers() error {
	from, to := bufio.NewReaderSize(s.server, 64<<10), bufio.NewWriterSize(s.guest, 64<<10)
	for {
		if from.Buffered() < 5 {
			if err := to.Flush(); err != nil {
				return err
			}
		}
		head, err := from.Peek(5)
		if err != nil {
			return err
		}
		size := 1 + int64(binary.BigEndian.Uint32(head[1:]))
		if head[0] == 'E' && size <= int64(from.Size()) {
			whole, err := from.Peek(int(size))
			if reworded := s.reword(whole); err == nil && reworded != nil {
				_, _ = from.Discard(int(size)) // Peek has just buffered it
				_, _ = to.Write(reworded)      // Flush reports it
				continue
			}
		}
		if _, err := io.CopyN(struct{ io.Writer }{to}, from, size); err != nil {
			return err
		}
	}
}

func (s *session) reword(message []byte) []byte {
	i := bytes.Index(message, []byte(s.markerPrefix))
	if i < 0 {
		return nil
	}
	words, ours := s.refusals.Load(string(message[i:min(len(message), i+len(s.markerPrefix)+2)]))
	if !ours {
		return nil
	}
	const insufficientPrivilege = "42501"
	refusal := pgproto3.ErrorResponse{Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: insufficientPrivilege}
	refusal.Message = strings.ReplaceAll(words.(string), "\x00", "")
	encoded, _ := refusal.Encode(nil) // it is far below the size limit
	return encoded
}
