package intake

import (
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
)

const (
	// headSize is how much of a file decides its layout.
	headSize      = 64 << 10
	byteOrderMark = "\uFEFF"
	zipMagic      = "PK\x03\x04"
	oldExcelMagic = "\xd0\xcf\x11\xe0"
)

// wrapping is what lies between a file's bytes and its text.
type wrapping struct {
	// compression is DuckDB's name for it. misnamed says that the file's suffix tells DuckDB otherwise.
	compression string
	misnamed    bool
	// encoding is empty for UTF-8, and for what is yet to prove otherwise.
	encoding string
	marked   bool
}

// content is a file's text, without compression or a byte-order mark.
type content struct {
	*bufio.Reader
	wrapping
	raw   io.ReadCloser
	close func()
}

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
	c := &content{raw: raw, close: func() { _ = raw.Close() }}
	c.readFrom(interruptible{ctx, raw})
	if err = c.decompress(file, o.text("compression")); err != nil {
		err = unreadable(file, err)
	} else if err = refuseOtherFormat(file, c.head()); err == nil {
		err = c.decode(o.text("encoding"))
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
	c.Reader = bufio.NewReaderSize(&stickyErrorReader{Reader: r}, headSize)
}

func (c *content) head() []byte {
	head, _ := c.Peek(headSize) // The next read meets the error again.
	return head
}

func (c *content) startsWith(magic string) bool { return bytes.HasPrefix(c.head(), []byte(magic)) }

func (c *content) decompress(file File, asked string) error {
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
		c.compression, c.close = "zstd", func() { unzipped.Close(); _ = c.raw.Close() }
		c.readFrom(unzipped)
	}
	expected := map[string]string{".gz": "gzip", ".zst": "zstd"}[filepath.Ext(file.Path)]
	switch asked = strings.ToLower(asked); asked {
	case "", "auto", "auto_detect", "infer":
	case "gzip", "zstd":
		if expected = asked; asked != c.compression && len(c.head()) > 0 {
			return errLeftAlone
		}
	default:
		if expected = ""; c.compression != "uncompressed" {
			return errLeftAlone
		}
	}
	c.misnamed = expected != strings.TrimPrefix(c.compression, "uncompressed")
	return nil
}

func (c *content) decode(asked string) (err error) {
	var from encoding.Encoding
	switch head := c.head(); {
	case strings.EqualFold(asked, "latin-1"):
		from, c.encoding = charmap.ISO8859_1, asked
	case asked != "" && !strings.EqualFold(asked, "utf-16"):
		if from, err = htmlindex.Get(asked); err != nil {
			return errLeftAlone
		}
		if c.encoding = asked; from == unicode.UTF8 {
			from, c.encoding = nil, ""
		}
	case c.startsWith("\xfe\xff"), len(head) >= 4 && head[0] == 0 && head[1] != 0 && head[2] == 0:
		from, c.encoding = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), "UTF-16"
	case asked != "", c.startsWith("\xff\xfe"), len(head) >= 4 && head[0] != 0 && head[1] == 0 && head[3] == 0:
		from, c.encoding = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), "UTF-16"
	}
	if from != nil {
		c.readFrom(from.NewDecoder().Reader(c.Reader))
	}
	if c.marked = c.startsWith(byteOrderMark); c.marked {
		_, err = c.Discard(len(byteOrderMark))
	}
	return err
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
