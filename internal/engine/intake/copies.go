package intake

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// listedRows is how many bad rows a refusal lists.
	listedRows = 20
	// manyFiles is the number of files beyond which small ones share copies, since DuckDB's time grows faster than their number.
	manyFiles = 500
)

// BadRow is a row that cannot be parsed, or has a value that its column cannot hold.
type BadRow struct {
	// File is the file's own name, and Line is where the row starts in it.
	File string
	Line int
	// Text is the row as it was written, with U+FFFD for bytes that do not decode. It is valid only during the call that gives it.
	Text, Reason string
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

// rowVisitor takes a row as its file has it, and either the line that DuckDB is to read for it or what is wrong with it.
type rowVisitor func(line int, text string, converted []byte, p problem) error

// prepare gives the paths that DuckDB is to read, and the dialect that they share. A file that is untidy, or in another dialect, is
// replaced by a copy in the standard one, without its bad rows. convert goes through the rows of the source at an index.
func (r *reading) prepare(ctx context.Context, standard dialect, header []byte, convert func(context.Context, int, rowVisitor) error) (paths []string, d dialect, err error) {
	r.Walk = func(ctx context.Context, visit func(file string, line int, text string) error) (err error) {
		for i := 0; i < len(r.sources) && err == nil; i++ {
			err = convert(ctx, i, func(line int, text string, _ []byte, p problem) error {
				if p.reason != "" {
					return nil
				}
				return visit(r.sources[i].Name, line, text)
			})
		}
		return err
	}
	var parts [][]int
	d, shares := r.sources[0].dialect, len(r.sources) > manyFiles && !r.call.usesFilename && !r.call.usesFileIndex && r.filenameColumn() == ""
	for i, s := range r.sources {
		last := len(parts) - 1
		if shares && i > 0 && len(parts[last]) < manyFiles && s.isSmall && r.sources[i-1].isSmall && slices.Equal(s.folders(), r.sources[i-1].folders()) {
			parts[last], r.sources[i-1].untidy, d = append(parts[last], i), true, standard
		} else if parts, paths = append(parts, []int{i}), append(paths, s.Path); s.untidy || s.dialect != d {
			d = standard
		}
	}
	err = r.each(len(parts), func(n int) (err error) {
		if first := r.sources[parts[n][0]]; first.untidy || first.dialect != d {
			paths[n], err = r.writeCopy(ctx, parts[n], header, convert)
		}
		return err
	})
	return paths, d, cmp.Or(err, r.checkBadRows())
}

func (r *reading) writeCopy(ctx context.Context, sources []int, header []byte, convert func(context.Context, int, rowVisitor) error) (string, error) {
	original := r.sources[sources[0]].File
	out, err := r.create(original)
	if err != nil {
		return "", err
	}
	buffered := bufio.NewWriterSize(out, headSize/4)
	_, err = buffered.Write(header)
	for n := 0; n < len(sources) && err == nil; n++ {
		err = convert(ctx, sources[n], func(line int, text string, converted []byte, p problem) (err error) {
			if p.reason != "" {
				r.reject(r.sources[sources[n]], line, text, p)
			} else {
				_, err = buffered.Write(converted)
			}
			return err
		})
	}
	if len(sources) > 1 {
		original.Name += " or one of the " + counted(len(sources)-1, "file") + " after it"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Copies[out.Name()] = original
	return out.Name(), errors.Join(err, buffered.Flush(), out.Close())
}

// create makes a temporary file in the same key=value folders as another.
func (r *reading) create(like File) (*os.File, error) {
	dir := filepath.Join(append([]string{r.Dir}, like.folders()...)...)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return os.CreateTemp(dir, "copy")
}

// ignoresErrors is false for a worksheet, in which the option only makes NULL of some cells.
func (r *reading) ignoresErrors() bool {
	return r.call.options.is("ignore_errors", true) && r.call.function != readXLSX
}

// reject leaves a row out of the read.
func (r *reading) reject(s *source, line int, text string, p problem) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.badRows++; len(s.bad) < listedRows {
		s.bad = append(s.bad, problem{p.of(fmt.Sprint(s.Name, " line ", line)), p.fix})
	}
	if r.Reject != nil && r.refused == nil && !r.ignoresErrors() {
		r.refused = r.Reject(BadRow{s.Name, line, strings.ToValidUTF8(text, "\uFFFD"), strings.TrimPrefix(p.of("the row"), "the row: ")})
	}
}

// checkBadRows refuses a read that has bad rows, unless the script has said what becomes of them.
func (r *reading) checkBadRows() error {
	var lines []string
	var fix string
	for _, s := range r.sources {
		for _, p := range s.bad[:min(len(s.bad), listedRows-len(lines))] {
			lines, fix = append(lines, p.reason), cmp.Or(fix, p.fix)
		}
	}
	switch more := r.badRows - len(lines); {
	case lines != nil && r.ignoresErrors():
		r.Notes = append(r.Notes, fmt.Sprintf("left out %s, as ignore_errors asks; %s", counted(r.badRows, "bad row"), lines[0]))
		return nil
	case lines == nil, r.Reject != nil && r.refused == nil:
		return nil
	case more > 0:
		lines = append(lines, "and "+counted(more, "more bad row"))
	}
	if r.refused != nil {
		lines = slices.Insert(lines, 0, r.refused.Error())
	}
	return diagnostic.InvalidData.New(strings.Join(lines, "\n")).WithFix(fix)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
