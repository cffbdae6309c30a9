package intake

import (
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// headSize is how much of a file decides its dialect.
	headSize = 64 << 10
	zipMagic = "PK\x03\x04"
)

// wrapping is what lies between a file's bytes and its text.
type wrapping struct {
	// compression is DuckDB's name for it. encoding is empty for UTF-8.
	compression, encoding string
	// hasMark says that it starts with a byte-order mark, and isSmall that its head is all of it.
	hasMark, isSmall bool
}

// content is a file's text, without compression or a byte-order mark.
type content struct {
	io.Reader
	wrapping
	head string
	raw  io.ReadCloser
}

// open gives errLeftAlone for a missing file, which DuckDB reports.
func (f File) open() (io.ReadCloser, error) {
	raw, err := f.Open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errLeftAlone
	}
	return raw, err
}

// withContent opens a file for as long as use runs.
func (r *reading) withContent(file File, use func(*content) error) (err error) {
	c := &content{wrapping: wrapping{compression: "uncompressed"}}
	if c.raw, err = file.open(); err != nil {
		return err
	}
	defer c.raw.Close()
	switch err = c.readFrom(c.raw, nil); {
	case strings.HasPrefix(c.head, "\x1f\x8b"):
		c.compression, err = "gzip", c.readFrom(gzip.NewReader(c.Reader))
	case strings.HasPrefix(c.head, "\x28\xb5\x2f\xfd"):
		c.compression, err = "zstd", c.readFrom(zstd.NewReader(c.Reader, zstd.WithDecoderConcurrency(1)))
	}
	if err = cmp.Or(err, refuseOtherFormat(file, c.head)); err == nil {
		err = c.decode(file, r.call.options.text("encoding"))
	}
	if err == nil {
		err = use(c)
	}
	return unreadable(file, err)
}

// readFrom takes a reader as it is made, and looks ahead at its head.
func (c *content) readFrom(from io.Reader, err error) error {
	if err != nil {
		return err
	}
	head, err := io.ReadAll(io.LimitReader(from, headSize))
	c.Reader, c.head, c.isSmall = io.MultiReader(bytes.NewReader(head), from), string(head), len(head) < headSize
	return err
}

// decode lets a byte-order mark decide, then the call's encoding, and otherwise reads UTF-8.
func (c *content) decode(file File, asked string) error {
	from, err := htmlindex.Get(cmp.Or(asked, "utf-8"))
	if strings.EqualFold(asked, "latin-1") {
		from, err = charmap.ISO8859_1, nil // This name is DuckDB's alone.
	}
	switch {
	case err != nil:
		return errLeftAlone
	case strings.HasPrefix(c.head, "\uFEFF"):
		c.hasMark = true
	case strings.HasPrefix(c.head, "\xfe\xff"), strings.HasPrefix(c.head, "\xff\xfe"):
		c.hasMark, c.encoding = true, "UTF-16"
	case from != unicode.UTF8:
		c.encoding = asked
	}
	if c.hasMark || c.encoding != "" {
		err = c.readFrom(transform.NewReader(c.Reader, unicode.BOMOverride(from.NewDecoder())), nil)
	}
	// UTF-16 with no mark is valid UTF-8, and full of zeros.
	if line, _, _ := strings.Cut(c.head, "\n"); strings.Contains(line, "\x00") {
		return problem{"has a zero byte", "save the file as UTF-8, or add its encoding to the call, as in encoding = 'utf-16le'"}.at(file, 1)
	}
	return err
}

// check finds the fault of text that did not come from bytes of the file's encoding. A decoder puts U+FFFD for those.
func (w wrapping) check(text string) problem {
	if w.encoding == "" && utf8.ValidString(text) || w.encoding != "" && !strings.Contains(text, "\uFFFD") {
		return problem{}
	}
	return problem{"is not " + cmp.Or(w.encoding, "UTF-8"), "save the file as UTF-8, or add its encoding to the call, as in encoding = 'windows-1252' or encoding = 'windows-1250'"}
}

// unwrap keeps what a survey found around a file's text. DuckDB reads only UTF-8, and goes by a file's suffix.
func (s *source) unwrap(w wrapping) {
	misnamed := w.compression != cmp.Or(map[string]string{".gz": "gzip", ".zst": "zstd"}[filepath.Ext(s.Path)], "uncompressed")
	if s.wrapping, s.untidy = w, s.untidy || misnamed || w.encoding != ""; misnamed {
		s.note("read as %s, whatever its name says", w.compression)
	}
	if w.hasMark && w.encoding != "" {
		s.note("read as %s", w.encoding)
	}
}

// feed gives take a piece of a text at a time, after what it did not take of the last.
// The piece is overwritten by the next, so take must clone what it keeps.
func feed(ctx context.Context, from io.Reader, take func(text string, atEOF bool) (int, error)) error {
	for buffer := new(bytes.Buffer); ctx.Err() == nil; {
		_, err := io.CopyN(buffer, from, int64(max(headSize, buffer.Len())))
		atEOF := errors.Is(err, io.EOF)
		if err != nil && !atEOF {
			return err
		}
		taken, err := take(unsafe.String(unsafe.SliceData(buffer.Bytes()), buffer.Len()), atEOF)
		if buffer.Next(taken); err != nil || atEOF {
			return err
		}
	}
	return ctx.Err()
}

// withLocal opens a file that is read from its end, which a download cannot be.
func (r *reading) withLocal(file File, use func(*io.SectionReader) error) error {
	raw, err := file.open()
	if err != nil {
		return err
	}
	defer raw.Close()
	local, isLocal := raw.(*os.File)
	if !isLocal {
		if local, err = r.create(file); err != nil {
			return err
		}
		defer func() { _, _ = local.Close(), os.Remove(local.Name()) }()
		_, err = io.Copy(local, raw)
	}
	size, seekErr := local.Seek(0, io.SeekEnd)
	if err = cmp.Or(err, seekErr); err == nil {
		err = use(io.NewSectionReader(local, 0, size))
	}
	return unreadable(file, err)
}

// unreadable words an error that came from a file's bytes or their source.
func unreadable(file File, err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) || errors.Is(err, zip.ErrFormat) {
		return file.failure("send or land the file again", "is cut short or damaged: %v", err)
	} else if err != nil && !errors.Is(err, diagnostic.InvalidData) {
		return fmt.Errorf("read %s: %w", file.Name, err)
	}
	return err
}

// refuseOtherFormat names the binary formats that people send in the place of text.
func refuseOtherFormat(file File, head string) error {
	switch {
	case strings.HasPrefix(head, zipMagic) && (strings.Contains(head, "xl/work") || ReaderOf(file.Name) == readXLSX):
		return file.failure("read it with read_xlsx, or save it as CSV", "is an Excel workbook (.xlsx)")
	case strings.HasPrefix(head, zipMagic):
		return file.failure("unpack it, or save it as CSV; gzip needs no unpacking", "is a zip archive, or a document that is packed as one")
	case strings.HasPrefix(head, "\xd0\xcf\x11\xe0"):
		return file.failure("save it as CSV, or as .xlsx with no password and read it with read_xlsx", "is an old Excel workbook (.xls), or one with a password")
	case strings.HasPrefix(head, "PAR1\x15"):
		return file.failure("read it with read_parquet", "is a Parquet file")
	case strings.HasPrefix(head, "%PDF-"):
		return file.failure("export the data as CSV", "is a PDF document")
	}
	return nil
}
