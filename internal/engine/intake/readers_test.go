package intake

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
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
		rows, to := newRowReader(iotest.OneByteReader(&file), dialect{';', '"', '"'}, longestRecord), bufio.NewWriter(&copied)
		for rows.next() {
			writeRow(to, rows.fields)
		}
		_ = to.Flush()
		reader := csv.NewReader(&copied)
		reader.FieldsPerRecord = -1
		if got, err := reader.ReadAll(); err != nil || rows.err() != nil || !slices.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("got %q, want %q (%v, %v)", got, want, err, rows.err())
		}
	})
}

// FuzzAnyBytes wants no panic, and every valid JSON object taken for one record.
func FuzzAnyBytes(f *testing.F) {
	for _, seed := range []string{`{"a\"":[1,-2.5e3,{"b":"\\"}],"c":null}`, `{"a"`, "T,,\n\na;\"b\n1.5e,-,1/2/26 3:04 pm\r", "2027-01-02 03:04+01"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		scanner := &jsonScanner{longest: longestRecord}
		err := scanner.scan(bytes.NewReader(content))
		if json.Valid(content) && content[0] == '{' && len(content) < deepestJSON && (err != nil || scanner.records != 1 || scanner.skippedLine) {
			t.Fatalf("%d records, stumbled %v, error %v", scanner.records, scanner.skippedLine, err)
		}
		file := File{Name: "a.csv", Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }}
		if found, err := surveyCSV(t.Context(), file, options{}); err == nil && (&reading{}).chooseRewrites(found, conventions{}) == nil {
			if err := found.writeCopy(t.Context(), bufio.NewWriter(io.Discard)); err != nil {
				t.Fatalf("the file passed its survey, but not its copying: %v", err)
			}
		}
	})
}
