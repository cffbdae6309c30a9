package engine_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/xuri/excelize/v2"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// randomColumn gives values as their text. Small ones are the likelier, so that a later batch often needs a wider type.
type randomColumn struct {
	sort  string
	value func(r *rand.Rand) string
}

func oneOf(r *rand.Rand, values ...string) string { return values[r.IntN(len(values))] }

var randomColumns = []randomColumn{
	{"number", func(r *rand.Rand) string {
		return oneOf(r, "0", "-7", "20", fmt.Sprint(r.IntN(1e6)), fmt.Sprint(r.Int64()), "9007199254740993", "98765432109876543210987")
	}},
	{"number", func(r *rand.Rand) string {
		return oneOf(r, "20", "3", "1.0", "19.99", "0.1", "-0.125", "1.234", "12345678901234567.89", fmt.Sprintf("%d.%02d", r.IntN(1e4), r.IntN(100)))
	}},
	{"number", func(r *rand.Rand) string {
		return oneOf(r, "1", "0.5", strconv.FormatFloat(r.NormFloat64()*1e3, 'f', -1, 64))
	}},
	{"text", func(r *rand.Rand) string {
		return oneOf(r, "A7", "guest", "2.a", "1.10", "3", "12E3", "007", "true", "NA", "2026-03-04T23:30:00-05:00", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "Łódź, \"x\"\ny", " z ")
	}},
	{"time", func(r *rand.Rand) string {
		at := time.Unix(r.Int64N(4e9), r.Int64N(1e3)*1e6).UTC()
		return at.Format(oneOf(r, time.DateOnly, time.DateOnly, time.DateTime, time.DateTime+".999"))
	}},
	{"boolean", func(r *rand.Rand) string { return oneOf(r, "true", "false") }},
}

// batchWriters write rows, in which the first value is an id and an empty one is NULL.
var batchWriters = map[string]func(f *fixture, key string, columns []randomColumn, rows [][]string){
	"csv": func(f *fixture, key string, columns []randomColumn, rows [][]string) {
		var file bytes.Buffer
		f.check(csv.NewWriter(&file).WriteAll(append([][]string{columnNames(columns)}, rows...)))
		f.putObject(key, file.String())
	},
	"json": func(f *fixture, key string, columns []randomColumn, rows [][]string) {
		var file bytes.Buffer
		for _, row := range rows {
			record := map[string]any{}
			for i, name := range columnNames(columns) {
				if record[name] = row[i]; row[i] == "" {
					record[name] = nil
				} else if columns[i].sort == "number" || columns[i].sort == "boolean" {
					record[name] = json.RawMessage(row[i])
				}
			}
			f.check(json.NewEncoder(&file).Encode(record))
		}
		f.putObject(key, file.String())
	},
	"xlsx": func(f *fixture, key string, columns []randomColumn, rows [][]string) {
		book, names := excelize.NewFile(), columnNames(columns)
		f.check(book.SetSheetRow("Sheet1", "A1", &names))
		for n, row := range rows {
			cells := make([]any, len(row))
			for i, value := range row {
				cells[i] = cellOf(columns[i].sort, value)
			}
			f.check(book.SetSheetRow("Sheet1", fmt.Sprint("A", n+2), &cells))
		}
		f.putObject(key, testenv.Must(book.WriteToBuffer()).String())
	},
	"parquet": func(f *fixture, key string, columns []randomColumn, rows [][]string) {
		var selected []string
		for i, name := range columnNames(columns) {
			var values []string
			for _, row := range rows {
				values = append(values, "nullif("+sqltext.QuoteString(row[i])+", '')")
			}
			selected = append(selected, fmt.Sprintf("CAST(unnest([%s]) AS %s) AS %s", strings.Join(values, ", "), narrowestType(columns[i].sort, rows, i), name))
		}
		f.putParquet(key, "SELECT "+strings.Join(selected, ", "))
	},
}

// cellOf stores as text a number with more than Excel's 15 digits.
func cellOf(sort, value string) any {
	switch {
	case value == "":
		return nil
	case sort == "number" && len(value) <= 15:
		return testenv.Must(strconv.ParseFloat(value, 64))
	case sort == "boolean":
		return value == "true"
	case sort == "time" && len(value) == len(time.DateOnly):
		return testenv.Must(time.Parse(time.DateOnly, value))
	case sort == "time":
		return testenv.Must(time.Parse(time.DateTime, value))
	}
	return value
}

func columnNames(columns []randomColumn) (names []string) {
	for i := range columns {
		names = append(names, fmt.Sprint("c", i))
	}
	return names
}

// narrowestType is what a writer that looks at one batch would choose.
func narrowestType(sort string, rows [][]string, column int) string {
	longest, scale, doubles := 0, 0, true
	for _, row := range rows {
		_, decimals, _ := strings.Cut(row[column], ".")
		double, _ := strconv.ParseFloat(row[column], 64)
		longest, scale = max(longest, len(row[column])), max(scale, len(decimals))
		doubles = doubles && (row[column] == "" || sameNumber(row[column], fmt.Sprint(double)))
	}
	switch {
	case longest == 0, sort == "number" && scale == 0 && longest < 10:
		return "INTEGER"
	case sort == "number" && scale == 0 && longest < 20:
		return "BIGINT"
	case sort == "number" && doubles:
		return "DOUBLE"
	case sort == "number":
		return fmt.Sprintf("DECIMAL(38,%d)", scale)
	case sort == "time" && longest == len(time.DateOnly):
		return "DATE"
	}
	return map[string]string{"time": "TIMESTAMP", "text": "VARCHAR", "boolean": "BOOLEAN"}[sort]
}

func sameNumber(a, b string) bool {
	x, okX := new(big.Rat).SetString(a)
	y, okY := new(big.Rat).SetString(b)
	return okX && okY && x.Cmp(y) == 0
}

func sameTime(a, b string) bool {
	var times []time.Time
	for _, text := range []string{a, b} {
		for _, layout := range []string{time.DateOnly, time.DateTime, time.DateTime + "Z07", time.RFC3339} {
			if at, err := time.Parse(layout, text); err == nil {
				times = append(times, at)
				break
			}
		}
	}
	return len(times) == 2 && times[0].Equal(times[1])
}

// TestNoCutChangesAValue loads random tables in random batches. A batch may be refused, but a value that is stored is the one that was written.
func TestNoCutChangesAValue(t *testing.T) {
	t.Parallel()
	seeds := uint64(3)
	if testenv.Long() {
		seeds = 200
	}
	shared := setUp(t)
	for format, write := range batchWriters {
		t.Run(format, func(t *testing.T) {
			f, loaded, written := &fixture{TB: t, Pool: shared.Pool, config: shared.config}, 0, 0
			for seed := range seeds {
				r, name := rand.New(rand.NewPCG(seed, uint64(format[0]))), fmt.Sprint(format, seed)
				columns := []randomColumn{{sort: "number"}}
				for _, i := range r.Perm(len(randomColumns)) {
					columns = append(columns, randomColumns[i])
				}
				var kept [][]string
				for batch := range 4 {
					rows := make([][]string, 1+r.IntN(3))
					for n := range rows {
						rows[n], written = []string{fmt.Sprint(written)}, written+1
						for _, column := range columns[1:] {
							value := column.value(r)
							rows[n] = append(rows[n], oneOf(r, "", value, value, value, value, value))
						}
					}
					key := fmt.Sprintf("%s/%d.%s", name, batch, format)
					write(f, key, columns, rows)
					_, err := f.Run(t.Context(), f.load(name, "", "FROM FILE", key))
					if failure, refused := errors.AsType[*jobs.Failure](err); !refused || failure.Code != diagnostic.InvalidData || batch == 0 {
						f.check(err)
						kept = append(kept, rows...)
					}
				}
				f.expectValues(name, format, columns, kept)
				loaded += len(kept)
			}
			if loaded*2 < written {
				t.Errorf("only %d of %d rows were loaded", loaded, written)
			}
		})
	}
}

func (f *fixture) expectValues(table, format string, columns []randomColumn, want [][]string) {
	f.Helper()
	var cells []string
	for _, name := range columnNames(columns) {
		cells = append(cells, fmt.Sprintf("[typeof(%s), coalesce(CAST(%[1]s AS VARCHAR), '')]", name))
	}
	var got []struct{ Cells [][2]string }
	f.check(json.Unmarshal(f.run(script(fmt.Sprintf("SELECT [%s] AS cells FROM ducklake.main.%s ORDER BY c0", strings.Join(cells, ", "), table))).Value, &got))
	if len(got) != len(want) {
		f.Fatalf("%s has %d rows, want %d", table, len(got), len(want))
	}
	for n, row := range got {
		for i, cell := range row.Cells {
			stored, value, written := cell[0], cell[1], want[n][i]
			// CSV cannot say that a number is text, nor JSON that a time is.
			typed := stored != "VARCHAR" || columns[i].sort != "text" && !slices.Contains([]string{"csv", "json"}, format)
			if value != written && (!typed || !sameTime(value, written) && (!sameNumber(value, written) || columns[i].sort == "text" && format != "csv")) {
				f.Errorf("%s.c%d, a %s, has %q for %q", table, i, stored, value, written)
			}
		}
	}
}
