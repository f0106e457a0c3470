package pgwire

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"pgregory.net/rapid"
)

var (
	reads = []string{
		"", "SELECT 1", "select count(*), pg_catalog.lower(a) from t where b in (1, $1)", "(select 1.5e-3) union (values (2))",
		"with a as (select 1) table a", "select 'delete; it''s', \"update\" from t", "/* drop */ select 1 -- into\n",
		"begin; show timezone; commit", "explain select (t).* from t", "SET application_name = 'a'", "set local time zone 'UTC'",
	}
	writes = []string{
		"insert into t values (1)", "UPDATE t SET a = 1", "delete from t", "drop table t", "truncate t", "copy t from stdin", "call p()",
		"with a as (delete from t returning *) select * from a", "select 1 into t", "select * from t for update", "select * from t for share",
		"explain analyze delete from t", "select nextval('s')", "select nextval /**/ ('s')", `select "lower"(a)`, "select mine.lower(a)",
		"set role admin", "set search_path = mine", "set session authorization admin", "commit prepared 'a'", "execute s",
		"select $$a$$", `select E'\''`, "select /* /* */ */ 1", "select 1 \x00",
		"select 1e1into t", "select 1.e1into t", // before version 15, a word may follow a number directly
		"select \u00a0(1)", // to PostgreSQL that is a name, not a space
		"select ('s'::regclass).nextval", "select $1.nextval",
	}
)

func TestWhatIsPlainlyARead(t *testing.T) {
	for want, all := range map[bool][]string{true: reads, false: append([]string{"select 'a", "select 1 /*", `select "a`}, writes...)} {
		for _, sql := range all {
			if IsRead(sql) != want {
				t.Errorf("IsRead(%q) should be %v", sql, want)
			}
		}
	}
}

func TestOneWriteAmongReadsIsAWrite(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		some := rapid.SliceOfN(rapid.SampledFrom(reads), 0, 3)
		between := rapid.SampledFrom([]string{";", " ;\n", "; -- '\r", `;/* " */`}).Draw(t, "between")
		before, after := strings.Join(some.Draw(t, "before"), between), strings.Join(some.Draw(t, "after"), between)
		if !IsRead(before+between+after) || IsRead(before+between+rapid.SampledFrom(writes).Draw(t, "write")+between+after) {
			t.Fatalf("the wrong verdict")
		}
	})
}

func FuzzIsRead(f *testing.F) {
	for _, sql := range append(reads, writes...) {
		f.Add(sql)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		if IsRead("drop table t;"+sql) || IsRead(sql) && IsRead(sql+"\n;drop table t") {
			t.Errorf("%q hides a write beside it", sql)
		}
	})
}

func TestABindIsReviewedAsAllThatItMightRun(t *testing.T) {
	type messages = []pgproto3.FrontendMessage
	read := func(name string) *pgproto3.Parse { return &pgproto3.Parse{Name: name, Query: "select 1"} }
	write := func(name string) *pgproto3.Parse { return &pgproto3.Parse{Name: name, Query: "delete from t"} }
	bind := func(name string) *pgproto3.Bind { return &pgproto3.Bind{PreparedStatement: name} }
	sync, long := &pgproto3.Sync{}, strings.Repeat("n", 63)
	for name, c := range map[string]struct {
		sent   messages
		passes bool
	}{
		"a simple read":               {messages{&pgproto3.Query{String: "select 1"}}, true},
		"a simple write":              {messages{&pgproto3.Query{String: "delete from t"}}, false},
		"a prepared read":             {messages{read("s"), sync, bind("s")}, true},
		"a prepared write":            {messages{write("s"), bind("s")}, false},
		"an unknown name":             {messages{bind("s")}, false},
		"a name that was taken":       {messages{write("s"), sync, read("s"), sync, bind("s")}, false},
		"a name reused in one batch":  {messages{write("s"), sync, read("s"), bind("s")}, true},
		"names that are cut to one":   {messages{write(long + "a"), sync, read(long + "b"), sync, bind(long + "b")}, false},
		"the unnamed one replaced":    {messages{write(""), sync, read(""), sync, bind("")}, true},
		"a Parse that may be skipped": {messages{write(""), sync, &pgproto3.Execute{}, read(""), sync, bind("")}, false},
	} {
		s := newSession(&Broker{Explain: error.Error, Review: func(_ context.Context, statement Statement) error {
			if !statement.IsRead {
				return errors.New("nobody approved")
			}
			return nil
		}}, nil, nil, "user", "database")
		var passed bool
		for _, message := range c.sent {
			encoded, err := message.Encode(nil)
			must(t, err)
			onward, err := s.inspect(t.Context(), encoded)
			must(t, err)
			if passed = bytes.Equal(onward, encoded); !passed && !bytes.Contains(s.reword(onward), []byte("nobody approved")) {
				t.Errorf("%s: %q has no marker for its refusal", name, onward)
			}
		}
		if passed != c.passes {
			t.Errorf("%s: passed is %v", name, passed)
		}
	}
}
