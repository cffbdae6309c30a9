package intake

import (
	"archive/zip"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"

	"github.com/millrace/millrace/internal/config/spelling"
)

const (
	// A workbook unpacks to some tens of times its size. A part that is larger than largestPart may be greatestRatio times that size.
	greatestRatio = 100
	// largestPart bounds those that are held in memory, which a sheet and the shared strings are only up to largestInMemory.
	largestPart, largestInMemory = 32 << 20, 1 << 20

	sheetPart, stringsPart, stylesPart = "xl/worksheets/sheet1.xml", "xl/sharedstrings.xml", "xl/styles.xml"
)

// oneSheet has the other parts of a workbook whose only sheet is sheetPart, and is named a.
var oneSheet = map[string]string{
	"_rels/.rels":                `<Relationships xmlns="` + linksSpace + `"><Relationship Type="` + excelize.SourceRelationshipOfficeDocument + `" Target="xl/workbook.xml"/></Relationships>`,
	"xl/_rels/workbook.xml.rels": `<Relationships xmlns="` + linksSpace + `"><Relationship Id="a" Target="/` + sheetPart + `"/></Relationships>`,
	"xl/workbook.xml": `<workbook xmlns="` + excelize.NameSpaceSpreadSheet.Value + `" xmlns:r="` + excelize.SourceRelationship.Value + `">` +
		`<sheets><sheet name="a" r:id="a"/></sheets></workbook>`,
}

const linksSpace = "http://schemas.openxmlformats.org/package/2006/relationships"

// workbook is an .xlsx file.
type workbook struct {
	*source
	// parts are the archive's files, by their names in lower case. None may unpack to more than mostUnpacked.
	parts        map[string]*zip.File
	mostUnpacked uint64
	from1904     bool
}

func partName(name string) string {
	return strings.ToLower(strings.TrimPrefix(path.Clean(strings.ReplaceAll(name, `\`, "/")), "/"))
}

// openWorkbook refuses a zip bomb by the sizes in the archive's directory, to which package zip holds each part.
func openWorkbook(file *source, local *io.SectionReader) (*workbook, error) {
	if head, _ := io.ReadAll(io.LimitReader(local, 8)); !strings.HasPrefix(string(head), zipMagic) {
		return nil, cmp.Or(refuseOtherFormat(file.File, string(head)), file.failure("if it is text, read it with read_csv", "is not an Excel workbook (.xlsx)"))
	}
	archive, err := zip.NewReader(local, local.Size())
	if err != nil {
		return nil, err
	}
	b := &workbook{source: file, parts: map[string]*zip.File{}, mostUnpacked: uint64(max(largestPart, local.Size()*greatestRatio))}
	for _, part := range archive.File {
		name, size := partName(part.Name), part.UncompressedSize64
		switch b.parts[name] = part; {
		case size > b.mostUnpacked && !strings.HasPrefix(name, "xl/media/"):
			return nil, file.failure("if you trust it, save its table as CSV", "has a part that would unpack to %d MiB, over %d times its size, as a zip bomb does", size>>20, greatestRatio)
		case size > largestPart && (name == stylesPart || strings.Contains(name, "workbook.xml")):
			return nil, file.failure("copy its table to a new workbook, or save it as CSV", "has %d MiB in %s, which would have to be held in memory", size>>20, name)
		}
	}
	if b.parts["xl/workbook.xml"] == nil {
		return nil, file.failure("save it as .xlsx or as CSV", "is a zip archive, but not an Excel workbook (.xlsx)")
	}
	return b, nil
}

func (b *workbook) damaged(cause any) error {
	return b.failure("save it again, and send or land it again", "is cut short or damaged: %v", cause)
}

// verify compares a part's checksum, which excelize does not.
func (b *workbook) verify(part *zip.File) error {
	content, err := part.Open()
	if err == nil {
		defer content.Close()
		_, err = io.Copy(io.Discard, content)
	}
	if err != nil {
		return b.damaged(err)
	}
	return nil
}

func (b *workbook) decode(name string, into any) error {
	if b.parts[name] == nil {
		return b.damaged("it lacks " + name)
	}
	content, err := b.parts[name].Open()
	if err != nil {
		return b.damaged(err)
	}
	defer content.Close()
	if err := xml.NewDecoder(content).Decode(into); err != nil {
		return b.damaged(err)
	}
	return nil
}

// findSheet gives the one that the options name, in any case, or else the first. A chart's tab is none.
func (b *workbook) findSheet(o options) (*zip.File, error) {
	type element struct {
		Name     string `xml:"name,attr"`
		Link     string `xml:"id,attr"`
		ID       string `xml:"Id,attr"`
		Target   string `xml:"Target,attr"`
		From1904 bool   `xml:"date1904,attr"`
	}
	var index struct {
		Properties element   `xml:"workbookPr"`
		Tabs       []element `xml:"sheets>sheet"`
		Links      []element `xml:"Relationship"`
	}
	if err := cmp.Or(b.decode("xl/workbook.xml", &index), b.decode("xl/_rels/workbook.xml.rels", &index)); err != nil {
		return nil, err
	}
	if b.from1904 = index.Properties.From1904; b.from1904 {
		b.note("its dates were counted from 1904, as the workbook says")
	}
	var names []string
	var parts []*zip.File
	for _, tab := range index.Tabs {
		for _, link := range index.Links {
			if part := cmp.Or(b.parts[partName("xl/"+link.Target)], b.parts[partName(link.Target)]); link.ID == tab.Link && part != nil && !strings.Contains(link.Target, "chartsheets/") {
				names, parts = append(names, tab.Name), append(parts, part)
			}
		}
	}
	wanted := fmt.Sprint(o["sheet"])
	switch i := slices.IndexFunc(names, func(name string) bool { return !o.has("sheet") || strings.EqualFold(name, wanted) }); {
	case names == nil:
		return nil, b.damaged("it has no worksheet")
	case i < 0:
		return nil, b.failure(spelling.Suggest(wanted, names, "name one of those"), "has no sheet %s, but has %s", sqlOf(wanted), strings.Trim(sqlOf(names), "[]"))
	case len(names) > 1 && !o.has("sheet"):
		b.note("of its %d sheets only the first, %q, was read; sheet = %s reads the next", len(names), names[0], sqlOf(names[1]))
		fallthrough
	default:
		return parts[i], nil
	}
}

// openSheet gives excelize a workbook of one sheet, since it would unpack every other, hold pictures and pivot caches
// in memory, and refuse a name that is long or has a slash.
func (b *workbook) openSheet(sheet *zip.File, out *os.File, dir string) (*excelize.File, error) {
	archive := zip.NewWriter(out)
	var err error
	for name, part := range map[string]*zip.File{sheetPart: sheet, stringsPart: b.parts[stringsPart], stylesPart: b.parts[stylesPart]} {
		if part != nil {
			part.Name = name
			err = cmp.Or(err, b.verify(part), archive.Copy(part))
		}
	}
	for name, content := range oneSheet {
		part, partErr := archive.Create(name)
		if err = cmp.Or(err, partErr); err == nil {
			_, err = io.WriteString(part, content)
		}
	}
	if err = cmp.Or(err, archive.Close(), out.Close()); err != nil {
		return nil, err
	}
	book, err := excelize.OpenFile(out.Name(), excelize.Options{RawCellValue: true, UnzipXMLSizeLimit: largestInMemory, TmpDir: dir})
	if err != nil && !errors.As(err, new(*os.PathError)) {
		err = b.damaged(err)
	}
	return book, err
}
