package intake

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// smallestSection is the least that is worth a thread of its own.
const smallestSection = 4 << 20

// jsonFile is what a scan found of one file.
type jsonFile struct {
	wrapping
	records, faults    int
	isArray, irregular bool
}

func (r *reading) planJSON(ctx context.Context) (string, error) {
	formats, err := formatsOf(r.options)
	if err != nil || r.options.isOn("convert_strings_to_integers") || r.options.isOff("auto_detect") && !r.options.has("columns") {
		return "", errLeftAlone
	}
	var mu sync.Mutex
	root, shapes, found := &shape{}, 0, make([]jsonFile, len(r.files))
	err = r.each(func(i int) error {
		scanners, err := r.surveyJSON(ctx, r.files[i], formats)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for section, s := range scanners {
			f := &found[i]
			f.wrapping, f.records, f.faults, f.isArray, f.irregular = s.wrapping, f.records+s.records, f.faults+s.faults, s.wasArray, f.irregular || s.irregular
			root.merge(s.root, i*(r.Threads+1)+section, &shapes)
			r.Rows += int64(s.records)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	if found, err = withoutEmpty(r, found, func(f jsonFile) bool { return f.records == 0 }); r.Empty {
		return "", err
	}
	typer := &jsonTyper{reading: r, formats: formats}
	casts, err := typer.chooseColumns(ctx, root)
	if err == nil {
		err = r.readJSON(ctx, root, found, typer.rewrites)
	}
	if err != nil {
		return "", err
	}
	return r.tableSQL(readJSON, casts)
}

func (r *reading) newScanner(c *content) *jsonScanner {
	return &jsonScanner{wrapping: c.wrapping, longest: max(longestRecord, r.call.options.number("maximum_object_size"))}
}

// surveyJSON finds the shape of a file's records.
func (r *reading) surveyJSON(ctx context.Context, file File, formats dateFormats) ([]*jsonScanner, error) {
	flattens := r.call.function == readJSON && slices.Contains([]string{"", "auto", "array"}, r.options.text("format"))
	for sections, checks := true, false; ; sections = false {
		c, err := openContent(ctx, file, r.options)
		if err != nil {
			return nil, err
		}
		parts := []io.Reader{c}
		if sections {
			parts = r.sectionsOf(ctx, c)
		}
		var group errgroup.Group
		scanners := make([]*jsonScanner, len(parts))
		for i, part := range parts {
			s, root, size := r.newScanner(c), &shape{}, len(c.head())
			scanners[i], s.formats, s.flattens = s, formats, flattens && len(parts) == 1
			// A record that turns out to be malformed must leave no trace in the shape, so each is then checked first.
			if inner := (&jsonScanner{root: root, formats: formats}); checks {
				s.visit = func(_ int, text []byte, p problem) error {
					if p.reason == "" {
						inner.value(append(slices.Clip(text), '\n'), 0, root, 0)
					}
					return nil
				}
			} else {
				s.root = root
			}
			group.Go(func() error {
				defer func() { s.root = root }()
				return s.scan(file, part, size)
			})
		}
		err = group.Wait()
		c.close()
		faulty := slices.ContainsFunc(scanners, func(s *jsonScanner) bool { return s.faults > 0 })
		switch {
		case errors.Is(err, errManyArrays):
			flattens = false
		case !checks && (faulty || err != nil && len(parts) > 1):
			checks = true
		default:
			return scanners, err
		}
	}
}

// sectionsOf cuts a large file of lines into parts that can be scanned at once.
func (r *reading) sectionsOf(ctx context.Context, c *content) (parts []io.Reader) {
	file, onDisk := c.raw.(*os.File)
	first, _, _ := bytes.Cut(c.head(), []byte("\n"))
	if !onDisk || len(c.head()) < headSize || c.compression != "uncompressed" || c.encoding != "" || c.marked || !startsWith(first, "{") || !json.Valid(first) {
		return []io.Reader{c}
	}
	info, err := file.Stat()
	if err != nil {
		return []io.Reader{c}
	}
	count := max(min(int64(r.Threads), info.Size()/smallestSection), 1)
	for start := int64(0); start < info.Size(); {
		end := min(start+info.Size()/count, info.Size())
		rest, _ := bufio.NewReader(io.NewSectionReader(file, end, info.Size())).ReadBytes('\n') // The scan meets any error again.
		end += int64(len(rest))
		parts, start = append(parts, interruptible{ctx, io.NewSectionReader(file, start, end-start)}), end
	}
	return parts
}

// chooseColumns sets the option that names the columns, and gives the casts of those that are read in another type.
func (j *jsonTyper) chooseColumns(ctx context.Context, root *shape) (casts []string, err error) {
	named, _ := j.options["columns"].(structure)
	var known []string
	if j.Known != nil && named == nil {
		if known, err = j.Known(ctx); err != nil {
			return nil, err
		}
	}
	declared, places := map[int]string{}, []*shape{root}
	for i, m := range named {
		declared[i], known = fmt.Sprint(m.value), append(known, m.name)
	}
	// Where records are no objects, or their keys are data, each is the value of one column.
	isRecord := !j.options.isOff("records") && (root.plain.any(object) || root.count == 0 || len(named) > 1) &&
		(named != nil || !root.keysAreData(j.options, true) || len(root.fields) > 0 && slices.Contains(known, root.fields[0].name))
	switch {
	case !isRecord && len(named) > 1, named != nil && root.anyKey != nil:
		return nil, errLeftAlone
	case !isRecord && named != nil:
		root.describe(named[0].name, nil)
	case !isRecord:
		root.describe("json", nil)
	case named != nil:
		places = nil
		for _, name := range known {
			key, _ := json.Marshal(name) // A string always has a JSON form.
			places = append(places, root.field(key, true, new(int)))
		}
		root.keepFields(known)
		root.describe("", known)
	default:
		root.describe("", known)
		places = root.fields
	}
	if isRecord {
		root.container, j.rewrites = object, root.plain.kinds&^object != 0
	}
	columns := make([]*Column, len(places))
	for i, place := range places {
		columns[i] = place.Column
	}
	if err := j.findTargets(ctx, columns, declared); err != nil {
		return nil, err
	}
	var types structure
	for _, place := range places {
		final, read := j.typeOf(place, 1)
		types, j.rewrites = append(types, member{place.Name, read.Text}), j.rewrites || isRecord && place.Name != place.name
		if final.Text != read.Text {
			casts = append(casts, fmt.Sprintf("CAST(%s AS %s) AS %[1]s", sqltext.QuoteName(place.Name), final.Text))
		}
	}
	j.options.remove("auto_detect", "sample_size", "maximum_sample_files", "maximum_depth", "field_appearance_threshold", "map_inference_threshold",
		"union_by_name", "dateformat", "timestampformat")
	j.options["columns"], j.options["records"] = types, strconv.FormatBool(isRecord)
	return casts, j.err
}

// readJSON sets the files' format, and copies those that DuckDB would misread.
func (r *reading) readJSON(ctx context.Context, root *shape, found []jsonFile, rewrites bool) error {
	isFaulty := func(f jsonFile) bool { return rewrites || f.faults > 0 || f.marked || f.needsCopy() }
	arrays := !slices.ContainsFunc(found, func(f jsonFile) bool { return !f.isArray || isFaulty(f) })
	for i, f := range found {
		if r.noteWrapping(r.files[i], f.wrapping); f.marked && f.encoding == "" {
			r.note(r.files[i], "the byte-order mark was left out")
		}
	}
	convert := func(ctx context.Context, i int, visit rowVisitor) error {
		c, err := openContent(ctx, r.files[i], r.call.options)
		if err != nil {
			return err
		}
		defer c.close()
		s, converter := r.newScanner(c), &jsonConverter{function: r.call.function, nullsMisfits: r.ignoresErrors}
		s.flattens, s.visit = found[i].isArray, func(line int, text []byte, p problem) error {
			var converted []byte
			if p.reason == "" {
				converted, p = converter.rewrite(text, root)
			}
			return visit(line, bytes.TrimSuffix(text, []byte("\r")), converted, p)
		}
		return s.scan(r.files[i], c, len(c.head()))
	}
	r.options.remove("encoding", "compression")
	if r.options["format"] = "newline_delimited"; arrays {
		r.options["format"] = "array"
	} else if slices.ContainsFunc(found, func(f jsonFile) bool { return f.irregular && !f.isArray }) {
		r.options["format"] = "unstructured"
	}
	return r.convertFiles(ctx, nil, func(i int) bool { return isFaulty(found[i]) || found[i].isArray != arrays }, convert)
}
