package intake

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// FuzzRows holds the row reader to encoding/csv, which writes the file, and reads the copy.
func FuzzRows(f *testing.F) {
	f.Add("a|b", ` c"d|e,f`, false)
	f.Add("\"|x\ny", "|", true)
	f.Fuzz(func(t *testing.T, first, second string, crlf bool) {
		if strings.Contains(first+second, "\r") || crlf && strings.Contains(first+second, "\n") {
			return // encoding/csv changes these.
		}
		want := [][]string{strings.Split("1|"+first, "|"), strings.Split("2|"+second, "|")}
		var file, copied bytes.Buffer
		writer := csv.NewWriter(&file)
		writer.Comma, writer.UseCRLF = ';', crlf
		if err := writer.WriteAll(want); err != nil {
			t.Fatal(err)
		}
		rows := rowReader{dialect: dialect{delimiter: ';', quote: '"', escape: '"'}}
		for text, known := file.String(), 0; text != ""; known++ {
			if rows.next(text[:known], known == len(text), false) {
				copied.Write(appendRow(nil, rows.Cells))
				text, known = text[rows.size:], -1
			}
		}
		reader := csv.NewReader(&copied)
		reader.FieldsPerRecord = -1
		if got, err := reader.ReadAll(); err != nil || !slices.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("got %q, want %q (%v)", got, want, err)
		}
	})
}

// FuzzNumbers holds the size that is found of a number to exact arithmetic.
func FuzzNumbers(f *testing.F) {
	for _, seed := range []string{"7", "-128", "128", "10.", "10.050", "1.2.3", "1e3", "-1.5E-3", "9007199254740993", "-9223372036854775808", "0.30000000000000004", "0e-20"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v := classify(text)
		if !v.any(whole | fraction) {
			return
		}
		if v != readNumber(text) {
			t.Fatalf("the quick way gave %+v for %s", v, text)
		}
		exact, _ := new(big.Rat).SetString(text)
		decimals, _ := exact.FloatPrec()
		double, _ := strconv.ParseFloat(text, 64)
		printed, isFinite := new(big.Rat).SetString(fmt.Sprint(double))
		if int(v.scale) != decimals || v.fit(sqltype.Parse("BIGINT")) != (exact.IsInt() && exact.Num().IsInt64()) || isFinite && printed.Cmp(exact) == 0 && v.any(inexact) ||
			!strings.ContainsAny(text, "eE") && !v.any(inexact) && printed.Cmp(exact) != 0 {
			t.Fatalf("%s gave %+v", text, v)
		}
	})
}

// FuzzAnyBytes wants no panic, and a JSON object taken for one good record only if it is valid.
func FuzzAnyBytes(f *testing.F) {
	for _, seed := range []string{`{"a\"":[1,-2.5e3,{"b":"\\"}],"c":null}`, `{"a"`, `{"a":01}`, `{"a":1 "b":2}`, "T,,\n\na;\"b\n1.5e,-,1/2/26 3:04 pm\r", "2027-01-02 03:04+01"} {
		f.Add([]byte(seed))
	}
	lenient := regexp.MustCompile(`,\s*[]}]|NaN|Infinity|\\u[dD]`)
	f.Fuzz(func(t *testing.T, content []byte) {
		file := File{Name: "a", Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }}
		scanner, records := &jsonScanner{root: &shape{}, notation: &notation{}}, 0
		err := scanner.scan(t.Context(), file, bytes.NewReader(content), wrapping{}, longestRecord, func(int, int) error { records++; return nil })
		good := err == nil && records == 1 && (scanner.fault == problem{} || scanner.fault == repeatedKey)
		if bytes.HasPrefix(content, []byte("{")) && len(content) < deepestJSON && utf8.Valid(content) && !lenient.Match(content) && good != json.Valid(content) {
			t.Fatalf("%d records, and the fault %v (%v)", records, scanner.fault, err)
		}
		for _, function := range []string{readCSV, readJSON} {
			inspector := Inspector{Dir: t.TempDir(), Reject: func(BadRow) error { return nil }, Targets: func(context.Context, []*Column) error { return nil }}
			if _, err := inspector.Inspect(t.Context(), Call{function: function, options: options{}}, []File{file}); err != nil && !errors.As(err, new(*diagnostic.Diagnostic)) {
				t.Fatalf("%s: %v", function, err)
			}
		}
	})
}

// TestNoRowIsLostBetweenPieces has a piece of the file end at each byte of some rows.
func TestNoRowIsLostBetweenPieces(t *testing.T) {
	for _, c := range []struct{ function, before, after, want string }{
		{readCSV, "a,b\r\n1,", "\r\n2,\"é\r\n\"\"\"\r\n3\r\n4,5\r\n", `3:2,"é\r\n""" 6:4,5 !5`},
		{readJSON, `{"a":"`, `"}` + "\n\n" + `{"a":"é\"","n":12}` + "\n{\"a\":\n{\"n\":1.5}\r\n{}", `3:{"a":"é\"","n":12} 5:{"n":1.5} 6:{} !4`},
		{readJSON, `{"a":"`, `"}` + "\n" + `{"a":"x"},"n":1}` + "\n{}", `3:{} !2`},
		{readJSON, `["`, "\",\n12 ,\n[\n3],null]\n", `2:12 3:[\n3] 4:null`},
	} {
		for shift := range len(c.after) + 1 {
			content := c.before + strings.Repeat("x", headSize-len(c.before)-shift) + c.after
			var good, bad []string
			inspector := Inspector{Dir: t.TempDir(), Targets: func(context.Context, []*Column) error { return nil }, Reject: func(row BadRow) error {
				bad = append(bad, fmt.Sprint("!", row.Line))
				return nil
			}}
			file := File{Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil }}
			plan, err := inspector.Inspect(t.Context(), Call{function: c.function, options: options{}}, []File{file})
			if err == nil {
				err = plan.Walk(t.Context(), func(_ string, line int, text string) error {
					good = append(good, fmt.Sprint(line, ":", strings.NewReplacer("\r", `\r`, "\n", `\n`).Replace(text)))
					return nil
				})
			}
			if err != nil {
				t.Fatal(err)
			}
			if got := strings.Join(append(good[1:], bad...), " "); got != c.want || int(plan.Rows) != len(good)+len(bad) {
				t.Fatalf("cut at %d, %d rows gave %s, want %s", shift, plan.Rows, got, c.want)
			}
		}
	}
}

func TestRowsOfSharedCopiesKeepTheirFilesAndLines(t *testing.T) {
	for function, format := range map[string]string{readCSV: "n,v\n%d,a\n%s", readJSON: "\n{\"n\":%d}\n%s"} {
		var files []File
		var bad, good, want []string
		for n := range manyFiles + 2 {
			content := fmt.Sprintf(format, n, map[int]string{7: "{,,", manyFiles + 1: "{,,"}[n])
			files = append(files, File{Name: fmt.Sprint(n), Path: fmt.Sprint(n), Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil }})
			want = append(want, fmt.Sprint(n, ":2"))
		}
		inspector := Inspector{Dir: t.TempDir(), Targets: func(context.Context, []*Column) error { return nil }, Reject: func(row BadRow) error {
			bad = append(bad, fmt.Sprint(row.File, ":", row.Line, ":", row.Text))
			return nil
		}}
		plan, err := inspector.Inspect(t.Context(), Call{function: function, options: options{}}, files)
		if err == nil {
			err = plan.Walk(t.Context(), func(file string, line int, _ string) error {
				good = append(good, fmt.Sprint(file, ":", line))
				return nil
			})
		}
		if slices.Sort(bad); err != nil || len(plan.Copies) != 2 || !slices.Equal(good, want) || strings.Join(bad, " ") != "501:3:{,, 7:3:{,," {
			t.Errorf("%s: %d copies, %d good rows, and the bad rows %q (%v)", function, len(plan.Copies), len(good), bad, err)
		}
		// file_index counts the files that DuckDB is given.
		plan, err = inspector.Inspect(t.Context(), Call{function: function, options: options{}, usesFileIndex: true}, files)
		if err != nil || !strings.Contains(plan.SQL, "'499'") {
			t.Errorf("%s: files share a copy although file_index is used (%v)", function, err)
		}
	}
}
