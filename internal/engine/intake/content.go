package intake

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// headSize is how much of a file decides its layout.
	headSize      = 64 << 10
	zipMagic      = "PK\x03\x04"
	oldExcelMagic = "\xd0\xcf\x11\xe0"
)

// wrapping is what lies between a file's bytes and its text.
type wrapping struct {
	// compression is DuckDB's name for it. misnamed says that the file's suffix tells DuckDB otherwise.
	compression string
	misnamed    bool
	// encoding is empty for UTF-8, and marked says that the file has a byte-order mark.
	encoding string
	marked   bool
}

// needsCopy reports whether DuckDB cannot read the file as it is stored.
func (w wrapping) needsCopy() bool { return w.misnamed || w.encoding != "" }

// content is a file's text, without compression or a byte-order mark.
type content struct {
	*bufio.Reader
	wrapping
	raw     io.ReadCloser
	closers []func()
}

func (c *content) close() {
	for _, closer := range slices.Backward(c.closers) {
		closer()
	}
}

// buffers spares a glob of many small files a large allocation for each.
var buffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, headSize) }}

// interruptible ends a long read when its run is cancelled.
type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

func openRaw(file File) (io.ReadCloser, error) {
	raw, err := file.Open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errLeftAlone
	}
	return raw, err
}

func openContent(ctx context.Context, file File, o options) (*content, error) {
	raw, err := openRaw(file)
	if err != nil {
		return nil, err
	}
	c := &content{raw: raw, closers: []func(){func() { _ = raw.Close() }}}
	c.readFrom(interruptible{ctx, raw})
	if err = c.decompress(file); err != nil {
		err = unreadable(file, err)
	} else if err = refuseOtherFormat(file, c.head()); err == nil {
		err = c.decode(file, o.text("encoding"))
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// unreadable words an error that came from a file's bytes or their source.
func unreadable(file File, err error) error {
	switch {
	case errors.Is(err, errLeftAlone), errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader), errors.Is(err, zip.ErrFormat):
		return file.failure("send or land the file again", "is cut short or damaged: %v", err)
	}
	return fmt.Errorf("read %s: %w", file.Name, err)
}

// stickyErrorReader repeats an error, which bufio would report only to a Peek that ignores it.
type stickyErrorReader struct {
	io.Reader
	err error
}

func (s *stickyErrorReader) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.Reader.Read(p)
	}
	return n, s.err
}

func (c *content) readFrom(r io.Reader) {
	buffer, _ := buffers.Get().(*bufio.Reader)
	buffer.Reset(&stickyErrorReader{Reader: r})
	c.Reader, c.closers = buffer, append(c.closers, func() { buffers.Put(buffer) })
}

func (c *content) head() []byte {
	head, _ := c.Peek(headSize) // The next read meets the error again.
	return head
}

func (c *content) startsWith(magic string) bool { return bytes.HasPrefix(c.head(), []byte(magic)) }

func (c *content) decompress(file File) error {
	c.compression = "uncompressed"
	switch {
	case c.startsWith("\x1f\x8b"):
		unzipped, err := gzip.NewReader(c.Reader)
		if err != nil {
			return err
		}
		c.compression = "gzip"
		c.readFrom(unzipped)
	case c.startsWith("\x28\xb5\x2f\xfd"):
		unzipped, err := zstd.NewReader(c.Reader, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		c.compression, c.closers = "zstd", append(c.closers, unzipped.Close)
		c.readFrom(unzipped)
	}
	c.misnamed = c.compression != cmp.Or(map[string]string{".gz": "gzip", ".zst": "zstd"}[filepath.Ext(file.Path)], "uncompressed")
	return nil
}

// decode lets a byte-order mark decide, then the call's encoding, and otherwise reads UTF-8.
func (c *content) decode(file File, asked string) error {
	from, err := htmlindex.Get(cmp.Or(asked, "utf-8"))
	if strings.EqualFold(asked, "latin-1") {
		from, err = charmap.ISO8859_1, nil // This name is DuckDB's alone.
	}
	if err != nil {
		return errLeftAlone
	}
	switch {
	case c.startsWith("\uFEFF"):
		c.marked = true
	case c.startsWith("\xfe\xff"), c.startsWith("\xff\xfe"):
		c.marked, c.encoding = true, "UTF-16"
	case from != unicode.UTF8:
		c.encoding = asked
	}
	if c.marked || c.encoding != "" {
		c.readFrom(transform.NewReader(c.Reader, unicode.BOMOverride(from.NewDecoder())))
	}
	// UTF-16 with no mark is valid UTF-8, and full of zeros.
	if line, _, _ := bytes.Cut(c.head(), []byte("\n")); bytes.IndexByte(line, 0) >= 0 {
		return problem{"has a zero byte", "save the file as UTF-8, or add its encoding to the call, as in encoding = 'utf-16le'"}.at(file, 1)
	}
	return nil
}

// decodes reports whether text came from bytes of the file's encoding. A decoder puts U+FFFD for others.
func (w wrapping) decodes(text []byte) bool {
	return w.encoding == "" && utf8.Valid(text) || w.encoding != "" && !bytes.Contains(text, []byte("\uFFFD"))
}

func (w wrapping) undecodable() problem {
	return problem{"is not " + cmp.Or(w.encoding, "UTF-8"), "save the file as UTF-8, or add its encoding to the call, as in encoding = 'windows-1252' or encoding = 'windows-1250'"}
}

func (r *reading) noteWrapping(file File, w wrapping) {
	if w.misnamed && !r.options.has("compression") {
		r.note(file, "read as %s, whatever its name says", w.compression)
	}
	if w.marked && w.encoding != "" {
		r.note(file, "read as %s", w.encoding)
	}
}

// refuseOtherFormat names the binary formats that people send in the place of text.
func refuseOtherFormat(file File, head []byte) error {
	switch has := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }; {
	case has(zipMagic) && (bytes.Contains(head, []byte("xl/work")) || ReaderOf(file.Name) == readXLSX):
		return file.failure("read it with read_xlsx, or save it as CSV", "is an Excel workbook (.xlsx)")
	case has(zipMagic):
		return file.failure("unpack it, or save it as CSV; gzip needs no unpacking", "is a zip archive, or a document that is packed as one")
	case has(oldExcelMagic):
		return file.failure("save it as CSV, or as .xlsx with no password and read it with read_xlsx", "is an old Excel workbook (.xls), or one with a password")
	case has("PAR1\x15"):
		return file.failure("read it with read_parquet", "is a Parquet file")
	case has("%PDF-"):
		return file.failure("export the data as CSV", "is a PDF document")
	}
	return nil
}
