package intake

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"io"
	"os"
)

const (
	// daysTo1904 lies between the two days from which a workbook may count its dates.
	daysTo1904 = 1462
	// longestIndex bounds what is unpacked of a workbook's list of sheets.
	longestIndex = 16 << 20
)

// workbook is what an .xlsx file says of itself.
type workbook struct {
	Properties struct {
		From1904 bool `xml:"date1904,attr"`
	} `xml:"workbookPr"`
	Sheets []struct {
		Name string `xml:"name,attr"`
	} `xml:"sheets>sheet"`
}

func (r *reading) planWorkbook(ctx context.Context) (table string, err error) {
	if len(r.files) != 1 {
		return "", errLeftAlone
	}
	file := r.files[0]
	book, err := r.openWorkbook(ctx, file)
	if err != nil {
		return "", err
	}
	if len(book.Sheets) > 1 && !r.options.has("sheet") {
		r.note(file, "of its %d sheets only the first, %q, was read; sheet = %s reads the next", len(book.Sheets), book.Sheets[0].Name, sqlOf(book.Sheets[1].Name))
	}
	return "", errLeftAlone
}

func (r *reading) openWorkbook(ctx context.Context, file File) (book workbook, err error) {
	raw, err := openRaw(file)
	if err != nil {
		return book, err
	}
	defer raw.Close()
	stream := bufio.NewReader(&stickyErrorReader{Reader: interruptible{ctx, raw}})
	if head, err := stream.Peek(8); err != nil && !errors.Is(err, io.EOF) {
		return book, unreadable(file, err)
	} else if !bytes.HasPrefix(head, []byte(zipMagic)) {
		return book, cmp.Or(refuseOtherFormat(file, head), file.failure("if it is text, read it with read_csv", "is not an Excel workbook (.xlsx)"))
	}
	// An archive is read from its end, which a download cannot be.
	local, onDisk := raw.(*os.File)
	if !onDisk {
		if local, err = r.spool(file, stream); err != nil {
			return book, unreadable(file, err)
		}
		defer local.Close()
	}
	size, err := local.Seek(0, io.SeekEnd)
	if err != nil {
		return book, err
	}
	archive, err := zip.NewReader(local, size)
	if err != nil {
		return book, unreadable(file, err)
	}
	index, err := archive.Open("xl/workbook.xml")
	if err != nil {
		return book, file.failure("save it as .xlsx or as CSV", "is a zip archive, but not an Excel workbook (.xlsx)")
	}
	defer index.Close()
	if xml.NewDecoder(io.LimitReader(index, longestIndex)).Decode(&book) != nil {
		return book, errLeftAlone
	}
	return book, nil
}

func (r *reading) spool(file File, from io.Reader) (*os.File, error) {
	path, err := r.placeFor(file)
	if err != nil {
		return nil, err
	}
	local, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(local, from); err != nil {
		return nil, errors.Join(err, local.Close())
	}
	return local, nil
}
