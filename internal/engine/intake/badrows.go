package intake

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// listedRows is how many bad rows a refusal lists.
const listedRows = 20

// BadRow is a row that cannot be parsed, or has a value that its column cannot hold.
type BadRow struct {
	// File is the file's own name, and Line is where the row starts in it.
	File string
	Line int
	// Text is the row as it was written, with U+FFFD for bytes that do not decode.
	Text   string
	Reason string
}

// problem is what is wrong with a row, and how to mend it. A reason that starts with "has" or "is" lacks its subject.
type problem struct{ reason, fix string }

func (p problem) of(subject string) string {
	if strings.HasPrefix(p.reason, "has ") || strings.HasPrefix(p.reason, "is ") {
		return subject + " " + p.reason
	}
	return subject + ": " + p.reason
}

func (p problem) at(file File, line int) error {
	return file.failure(p.fix, "%s", p.of(fmt.Sprint("line ", line)))
}

type listedRow struct {
	file, line int
	problem
}

// badRows gathers those of a read's files, which are converted at the same time.
type badRows struct {
	mu    sync.Mutex
	count int
	first []listedRow
	// refused is the error of Inspector.Reject.
	refused error
}

// reject leaves a row out of the read.
func (r *reading) reject(file, line int, text []byte, p problem) {
	b := &r.bad
	b.mu.Lock()
	defer b.mu.Unlock()
	row := listedRow{file, line, p}
	at, _ := slices.BinarySearchFunc(b.first, row, func(a, b listedRow) int { return cmp.Or(a.file-b.file, a.line-b.line) })
	b.first = slices.Insert(b.first, at, row)
	b.count, b.first = b.count+1, b.first[:min(len(b.first), listedRows)]
	if r.Reject != nil && b.refused == nil && !r.ignoresErrors {
		b.refused = r.Reject(BadRow{r.files[file].Name, line, strings.ToValidUTF8(string(text), "\uFFFD"), strings.TrimPrefix(p.of("the row"), "the row: ")})
	}
}

// checkBadRows refuses a read that has bad rows, unless the script has said what becomes of them.
func (r *reading) checkBadRows() error {
	b := &r.bad
	if b.count == 0 || r.Reject != nil && b.refused == nil && !r.ignoresErrors {
		return nil
	}
	if first := b.first[0]; r.ignoresErrors {
		r.note(r.files[first.file], "left out %s, as ignore_errors asks; %s", counted(b.count, "bad row"), first.of(fmt.Sprint("line ", first.line)))
		return nil
	}
	var lines []string
	if b.refused != nil {
		lines = append(lines, b.refused.Error())
	}
	for _, row := range b.first {
		lines = append(lines, row.of(fmt.Sprint(r.files[row.file].Name, " line ", row.line)))
	}
	if more := b.count - len(b.first); more > 0 {
		lines = append(lines, "and "+counted(more, "more bad row"))
	}
	return diagnostic.InvalidData.New(strings.Join(lines, "\n")).WithFix(b.first[0].fix)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
