package operations

import (
	"encoding/csv"
	"encoding/json"
	"strings"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// inFormat gives rows in the form that was asked for. Cells are text, because a browser would round a large number.
func inFormat(result api.QueryResult, query api.QueryRequest) (api.QueryResult, error) {
	if query.Format == "" && query.Limit == 0 {
		return result, nil
	}
	var rows []json.RawMessage
	err := json.Unmarshal(result.Rows, &rows)
	if result.More = query.Limit > 0 && len(rows) > query.Limit; result.More {
		rows = rows[:query.Limit]
	}
	cells := make([][]*string, len(rows))
	result.Numeric = make([]bool, len(result.Columns))
	sheet := [][]string{make([]string, len(result.Columns))}
	for i := 0; err == nil && i < len(rows) && query.Format != ""; i++ {
		var row map[string]json.RawMessage
		err = json.Unmarshal(rows[i], &row)
		line := make([]string, len(result.Columns))
		for j, column := range result.Columns {
			text, isNumber := cellOf(row[column])
			if cells[i], result.Numeric[j] = append(cells[i], text), result.Numeric[j] || isNumber; isNumber {
				line[j] = *text
			} else if text != nil {
				line[j] = escapeFormula(*text)
			}
		}
		sheet = append(sheet, line)
	}
	if err != nil {
		return result, err
	}
	switch query.Format {
	case "":
		result.Rows, err = json.Marshal(rows)
	case api.AsCells:
		result.Rows, err = json.Marshal(cells)
	case api.AsCSV:
		for j, column := range result.Columns {
			sheet[0][j] = escapeFormula(column)
		}
		var text strings.Builder
		err = csv.NewWriter(&text).WriteAll(sheet)
		result.Rows, result.CSV = json.RawMessage("[]"), text.String()
	default:
		err = diagnostic.InvalidArgument.Errorf("%q is not a format", query.Format).WithFixf("use %s or %s", api.AsCells, api.AsCSV)
	}
	return result, err
}

func cellOf(value json.RawMessage) (text *string, isNumber bool) {
	if len(value) == 0 || json.Unmarshal(value, &text) == nil {
		return text, false
	}
	return new(string(value)), value[0] == '-' || value[0] >= '0' && value[0] <= '9'
}

// formulaStarts has the wide forms too, which some spreadsheets take for the plain ones.
const formulaStarts = "=+-@\t\r＝＋－＠"

// afterSeparator covers a spreadsheet that splits on semicolons or tabs, and so sees a new cell inside ours.
var afterSeparator = func() *strings.Replacer {
	var pairs []string
	for _, separator := range []string{";", "\t"} {
		for _, start := range "=+-@" {
			pairs = append(pairs, separator+string(start), separator+"'"+string(start))
		}
	}
	return strings.NewReplacer(pairs...)
}()

// escapeFormula keeps a spreadsheet from taking text for a formula.
func escapeFormula(text string) string {
	if strings.IndexAny(text, formulaStarts) == 0 || strings.IndexAny(strings.TrimLeft(text, " \n\""), formulaStarts) == 0 {
		text = "'" + text
	}
	return afterSeparator.Replace(text)
}
