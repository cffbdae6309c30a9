package intake

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"html"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"

	typos "github.com/millrace/millrace/internal/config/spelling"
)

const (
	// A workbook unpacks to some tens of times its size. One that is larger than smallWorkbook once unpacked may grow by greatestRatio.
	smallWorkbook = 32 << 20
	greatestRatio = 100
	// largestInMemory is the size above which excelize keeps a worksheet or the shared strings on disk.
	largestInMemory = 1 << 20
	// It holds every other part in memory. These bound one of them, and their sum.
	largestPart, allParts = 32 << 20, 256 << 20

	workbookPart, sharedStringsPart = "xl/workbook.xml", "xl/sharedstrings.xml"
)

// workbook is an open .xlsx file.
type workbook struct {
	*excelize.File
	file File
	// parts are the archive's files that bear on the cells' values, by their names in lower case.
	parts map[string]*zip.File
	size  int64
	// tabs has each sheet's own name, by the one that excelize was given.
	tabs map[string]string
}

// withWorkbook opens a file for as long as use runs.
func (r *reading) withWorkbook(ctx context.Context, file File, dir string, use func(*workbook) error) error {
	local, err := r.onDisk(ctx, file)
	if err != nil {
		return unreadable(file, err)
	}
	defer local.Close()
	if err := checkFormat(file, local); err != nil {
		return err
	}
	book := &workbook{file: file}
	if book.size, err = local.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	archive, err := zip.NewReader(local, book.size)
	if err != nil {
		return unreadable(file, err)
	}
	if err := book.chooseParts(archive); err != nil {
		return err
	}
	slim := filepath.Join(dir, "slim.xlsx")
	defer os.Remove(slim)
	if err := book.repack(slim); err != nil {
		return unreadable(file, err)
	}
	book.File, err = excelize.OpenFile(slim, excelize.Options{RawCellValue: true, UnzipXMLSizeLimit: largestInMemory, TmpDir: dir})
	if book.File != nil {
		defer book.Close()
	}
	if err != nil {
		return book.damaged(err)
	}
	return use(book)
}

// checkFormat names what a file is, if it is no zip archive.
func checkFormat(file File, local *os.File) error {
	head := make([]byte, 8)
	n, err := local.ReadAt(head, 0)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return unreadable(file, err)
	case !bytes.HasPrefix(head, []byte(zipMagic)):
		return cmp.Or(refuseOtherFormat(file, head[:n]), file.failure("if it is text, read it with read_csv", "is not an Excel workbook (.xlsx)"))
	}
	return nil
}

// chooseParts leaves out pictures, pivot caches and the like, which excelize would hold in memory. It refuses a zip bomb
// by the sizes in the archive's directory, before anything is unpacked; package zip holds each part to its size.
func (b *workbook) chooseParts(archive *zip.Reader) error {
	b.parts = map[string]*zip.File{}
	var unpacked, held, largest float64
	for _, part := range archive.File {
		name, size := partName(part.Name), float64(part.UncompressedSize64)
		if !slices.Contains([]string{"_rels", "xl", "xl/_rels", "xl/worksheets"}, path.Dir(name)) ||
			path.Ext(name) != ".xml" && path.Ext(name) != ".rels" || name == "xl/calcchain.xml" {
			continue
		}
		b.parts[name], unpacked = part, unpacked+size
		if onDisk := size > largestInMemory && (name == sharedStringsPart || strings.HasPrefix(name, "xl/worksheets/sheet")); !onDisk {
			held, largest = held+size, max(largest, size)
		}
	}
	switch {
	case b.parts[workbookPart] == nil:
		return b.file.failure("save it as .xlsx or as CSV", "is a zip archive, but not an Excel workbook (.xlsx)")
	case unpacked > float64(b.mostUnpacked()):
		return b.file.failure("if you trust it, save its table as CSV", "would unpack to %.0f MiB, over %d times its size, as a zip bomb does", unpacked/(1<<20), greatestRatio)
	case largest > largestPart || held > allParts:
		return b.file.failure("copy its table to a new workbook, or save it as CSV", "has %.0f MiB of styles and other parts that would have to be held in memory", held/(1<<20))
	}
	return nil
}

func (b *workbook) mostUnpacked() int64 { return max(smallWorkbook, b.size*greatestRatio) }

func partName(name string) string {
	return strings.ToLower(strings.TrimPrefix(path.Clean(strings.ReplaceAll(name, `\`, "/")), "/"))
}

// repack writes an archive of the chosen parts.
func (b *workbook) repack(to string) error {
	out, err := os.Create(to)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(out)
	for name, part := range b.parts {
		if name == workbookPart {
			err = b.numberTabs(archive, part)
		} else {
			err = archive.Copy(part)
		}
		if err != nil {
			return errors.Join(err, out.Close())
		}
	}
	return errors.Join(archive.Close(), out.Close())
}

var tabName = regexp.MustCompile(`(<(?:\w+:)?sheet\s(?:[^>]*?\s)??name\s*=\s*)("[^"]*"|'[^']*')`)

// numberTabs names each sheet by a number. excelize refuses a name that is long or has a slash, which other programs write.
func (b *workbook) numberTabs(archive *zip.Writer, part *zip.File) error {
	in, err := part.Open()
	if err != nil {
		return err
	}
	defer in.Close()
	content, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	out, err := archive.CreateHeader(&zip.FileHeader{Name: part.Name, Method: zip.Store})
	if err != nil {
		return err
	}
	b.tabs = map[string]string{}
	_, err = io.WriteString(out, tabName.ReplaceAllStringFunc(string(content), func(tag string) string {
		found, number := tabName.FindStringSubmatch(tag), strconv.Itoa(len(b.tabs))
		b.tabs[number] = html.UnescapeString(found[2][1 : len(found[2])-1])
		return found[1] + strconv.Quote(number)
	}))
	return err
}

// damaged words an error from the workbook's own bytes. One from this machine's disk, or a cancel, stays as it is.
func (b *workbook) damaged(err error) error {
	if errors.As(err, new(*os.PathError)) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return b.file.failure("save it again, and send or land it again", "is cut short or damaged: %v", err)
}

// sheet is one of a workbook's grids of cells.
type sheet struct {
	// number is the name by which excelize knows it.
	name, number string
	part         *zip.File
}

// sheets lists the worksheets in the order of their tabs. A chart's tab is none.
func (b *workbook) sheets() (sheets []sheet, err error) {
	var links struct {
		Relationship []struct {
			ID     string `xml:"Id,attr"`
			Target string `xml:"Target,attr"`
		}
	}
	text, _ := b.Pkg.Load("xl/_rels/workbook.xml.rels")
	content, _ := text.([]byte)
	if err := xml.Unmarshal(content, &links); err != nil {
		return nil, b.damaged(err)
	}
	for _, tab := range b.WorkBook.Sheets.Sheet {
		for _, link := range links.Relationship {
			if part := cmp.Or(b.parts[partName("xl/"+link.Target)], b.parts[partName(link.Target)]); link.ID == tab.ID && part != nil {
				sheets = append(sheets, sheet{cmp.Or(b.tabs[tab.Name], tab.Name), tab.Name, part})
			}
		}
	}
	if len(sheets) == 0 {
		return nil, b.damaged(errors.New("it has no worksheet"))
	}
	return sheets, nil
}

// findSheet ignores case, as Excel does.
func (b *workbook) findSheet(sheets []sheet, wanted string) (sheet, error) {
	var names, quoted []string
	for _, s := range sheets {
		if strings.EqualFold(s.name, wanted) {
			return s, nil
		}
		names, quoted = append(names, s.name), append(quoted, sqlOf(s.name))
	}
	return sheet{}, b.file.failure(typos.Suggest(wanted, names, "name one of those"), "has no sheet %s, but has %s", sqlOf(wanted), strings.Join(quoted, ", "))
}
