package pgwire

import (
	"regexp"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/match"
)

func set(words string) map[string]bool {
	all := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		all[word] = true
	}
	return all
}

var (
	readVerbs = set(`select values table with show explain fetch move close declare deallocate discard reset
		begin start commit end rollback abort savepoint release`)
	// writeWords make a write of a statement that starts like a read. "share" and
	// "update" also lock rows, and "prepared" ends another session's transaction.
	writeWords = set(`insert update delete merge into share prepared execute create refresh uescape`)
	// harmlessSettings change how a session shows or bounds things, never what a name means.
	harmlessSettings = set(`application_name datestyle intervalstyle timezone time extra_float_digits statement_timeout
		lock_timeout idle_in_transaction_session_timeout client_min_messages bytea_output transaction characteristics`)
	// beforeParenthesis is what may precede "(": syntax, types, and built-in functions that change nothing.
	beforeParenthesis = set(`select from where and or not in exists any all some as on using join lateral by values over filter within group
		having union intersect except when then else case is between like ilike distinct limit offset array row rows cast
		materialized explain sets rollup cube grouping partition zone operator
		varchar char character varying numeric decimal timestamp timestamptz time interval bit float
		count sum avg min max stddev stddev_pop stddev_samp variance var_pop var_samp corr bool_and bool_or every mode
		array_agg string_agg json_agg jsonb_agg json_object_agg jsonb_object_agg percentile_cont percentile_disc
		row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value
		coalesce nullif greatest least abs ceil ceiling floor round trunc mod power sqrt exp ln log sign random width_bucket
		length char_length octet_length lower upper initcap trim ltrim rtrim btrim substring substr position strpos overlay replace
		translate concat concat_ws left right lpad rpad repeat reverse split_part starts_with format md5 encode decode quote_ident
		regexp_replace regexp_match regexp_matches regexp_split_to_array string_to_array array_to_string array_length cardinality unnest
		now date age extract date_part date_trunc date_bin make_date to_char to_date to_timestamp to_number generate_series
		to_json to_jsonb row_to_json json_build_object jsonb_build_object json_build_array jsonb_build_array jsonb_array_length
		json_array_elements jsonb_array_elements jsonb_array_elements_text json_each jsonb_each jsonb_typeof
		version current_database current_schema current_schemas current_setting pg_backend_pid pg_typeof to_regtype to_regclass
		format_type obj_description col_description pg_get_expr pg_get_userbyid pg_get_indexdef pg_get_constraintdef pg_get_viewdef
		pg_table_is_visible pg_type_is_visible pg_function_is_visible pg_size_pretty pg_relation_size pg_total_relation_size
		pg_table_size pg_get_statisticsobjdef_columns pg_relation_is_publishable pg_partition_ancestors array_lower array_upper`)

	// One token. Whatever this does not match, such as a backslash in a string,
	// whose meaning depends on a setting, makes the statement no plain read.
	token = regexp.MustCompile(`^(?:[ \t\r\n\f]+|--[^\r\n]*|/\*(?:[^*/]|\*+[^*/]|/+[^*/])*\*+/|'[^'\\]*'|"[^"]*"|` +
		`[A-Za-z_\x{80}-\x{10FFFF}][A-Za-z0-9_$\x{80}-\x{10FFFF}]*|\$[0-9]+|[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?|[-+*/<>=~!@#%^&|?(),.;:\[\]])`)
)

// IsRead reports whether SQL is plainly a read: every statement in it is, and
// calls no function but well-known ones. It errs towards no. It cannot see a
// write inside a view, an operator or a function that shadows a built-in one.
func IsRead(sql string) bool {
	var statement []string
	for sql != "" {
		next := token.FindString(sql)
		if next == "" || next == "/" && strings.HasPrefix(sql, "/*") {
			return false
		}
		switch sql = sql[len(next):]; {
		case strings.Trim(next, " \t\r\n\f") == "" || strings.HasPrefix(next, "--") || strings.HasPrefix(next, "/*"):
		case next != ";":
			statement = append(statement, match.LowerASCII(next)) // as PostgreSQL folds
		case !isReadStatement(statement):
			return false
		default:
			statement = statement[:0]
		}
	}
	return isReadStatement(statement)
}

func isReadStatement(tokens []string) bool {
	verb := 0
	for verb < len(tokens) && tokens[verb] == "(" {
		verb++
	}
	if verb == len(tokens) {
		return true
	}
	if !readVerbs[tokens[verb]] && !isHarmlessSet(tokens) {
		return false
	}
	for i, word := range tokens {
		if writeWords[word] || word == "(" && i > 0 && !mayPrecedeParenthesis(tokens[:i]) {
			return false
		}
		// (x).f is another way to write f(x).
		if i >= 2 && tokens[i-1] == "." && strings.ContainsAny(tokens[i-2][:1], ")]$") && word != "*" && !beforeParenthesis[word] {
			return false
		}
	}
	return true
}

func isHarmlessSet(tokens []string) bool {
	if len(tokens) > 2 && (tokens[1] == "session" || tokens[1] == "local") {
		return tokens[0] == "set" && harmlessSettings[tokens[2]]
	}
	return len(tokens) > 1 && tokens[0] == "set" && harmlessSettings[tokens[1]]
}

func mayPrecedeParenthesis(before []string) bool {
	last := len(before) - 1
	if first := before[last][0]; first != '"' && first != '_' && first < 0x80 && (first < 'a' || first > 'z') {
		return true // an operator or punctuation
	}
	if last >= 1 && before[last-1] == "as" {
		return true // an alias with its columns, or a type
	}
	inOtherSchema := last >= 1 && before[last-1] == "." && (last < 2 || before[last-2] != "pg_catalog")
	return beforeParenthesis[before[last]] && !inOtherSchema
}
