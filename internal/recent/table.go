package recent

import (
	"strconv"
	"strings"

	"golang.org/x/net/html"
)

const maxRows, maxColumns = 200, 64

// Cell is the text of one in a table.
type Cell struct {
	Text    string `json:"text"`
	Header  bool   `json:"header,omitempty"`
	Columns int    `json:"columns,omitempty"`
	Rows    int    `json:"rows,omitempty"`
}

// Table returns the text of the first table in some HTML, such as a data frame's, so that it can be
// shown with none of the guest's markup. It returns nil if there is none, or if that is large or nested.
func Table(markup string) (rows [][]Cell) {
	var inTable, inCell bool
	var text strings.Builder
	endCell := func() {
		if inCell {
			row := rows[len(rows)-1]
			row[len(row)-1].Text = strings.TrimSpace(text.String())
		}
		text.Reset()
		inCell = false
	}
	for tokens := html.NewTokenizer(strings.NewReader(markup)); tokens.Next() != html.ErrorToken; {
		token := tokens.Token()
		opens, closes := token.Type == html.StartTagToken, token.Type == html.EndTagToken
		switch name := token.Data; {
		case opens && name == "table" && !inTable:
			inTable = true
		case !inTable:
		case token.Type == html.TextToken && inCell:
			text.WriteString(token.Data)
		case closes && name == "table":
			endCell()
			return rows
		case opens && name == "table", len(rows) > maxRows:
			return nil
		case opens && name == "tr":
			endCell()
			rows = append(rows, []Cell{})
		case closes && (name == "td" || name == "th"):
			endCell()
		case opens && (name == "td" || name == "th") && len(rows) > 0:
			endCell()
			last := &rows[len(rows)-1]
			if len(*last) == maxColumns {
				return nil
			}
			*last, inCell = append(*last, Cell{Header: name == "th", Columns: span(token, "colspan", maxColumns), Rows: span(token, "rowspan", maxRows)}), true
		}
	}
	return nil
}

func span(token html.Token, name string, most int) int {
	for _, attribute := range token.Attr {
		if count, _ := strconv.Atoi(attribute.Val); attribute.Key == name && count > 1 {
			return min(count, most)
		}
	}
	return 0
}
