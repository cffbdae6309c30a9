package intake

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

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
		rows := newRowReader(iotest.OneByteReader(&file), dialect{delimiter: ';', quote: '"', escape: '"'}, 1, longestRecord)
		for rows.source.Scan() {
			copied.Write(append(appendRow(nil, rows.fields), '\n'))
		}
		reader := csv.NewReader(&copied)
		reader.FieldsPerRecord = -1
		if got, err := reader.ReadAll(); err != nil || rows.source.Err() != nil || !slices.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("got %q, want %q (%v, %v)", got, want, err, rows.source.Err())
		}
	})
}

// FuzzShortNumbers holds the quick way of reading a number to the general one.
func FuzzShortNumbers(f *testing.F) {
	for _, seed := range []string{"7", "1200", "10.", "10.00", "10.050", "1.2.3", "1e3", "100x", "999999999999999"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, cell []byte) {
		if got, ok := readShortNumber(cell); ok && got != readNumber(cell) {
			t.Fatalf("got %+v, want %+v", got, readNumber(cell))
		}
	})
}

// FuzzPlainText holds the search by words to one by bytes.
func FuzzPlainText(f *testing.F) {
	for _, seed := range []string{"", `abc"`, `Łódź !#[]"12345678`, `1234567\n12345678`, "12345678\x1f12345678", "\xa2\xdc\x80\x9f\xff 123456789"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		want := slices.IndexFunc(append(slices.Clip(b), 0), func(c byte) bool { return c < ' ' || c == '"' || c == '\\' })
		if got := skipPlainText(b, 0); got != want {
			t.Fatalf("got %d, want %d", got, want)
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
		scanner := &jsonScanner{root: &shape{}, longest: longestRecord}
		good := scanner.scan(file, bytes.NewReader(content), len(content)) == nil && scanner.records == 1 && (scanner.faults == 0 || scanner.fault == repeatedKey)
		if startsWith(content, "{") && len(content) < deepestJSON && utf8.Valid(content) && !lenient.Match(content) && good != json.Valid(content) {
			t.Fatalf("%d records, of which %d are bad", scanner.records, scanner.faults)
		}
		for _, function := range []string{readCSV, readJSON} {
			inspector := Inspector{Dir: t.TempDir(), Reject: func(BadRow) error { return nil }}
			if _, err := inspector.Inspect(t.Context(), Call{function: function, options: options{}}, []File{file}); err != nil && !errors.As(err, new(*diagnostic.Diagnostic)) {
				t.Fatalf("%s: %v", function, err)
			}
		}
	})
}
