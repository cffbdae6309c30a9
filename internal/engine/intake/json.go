package intake

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/parquet-go/jsonlite"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// smallestSection is the least that is worth a thread of its own.
const smallestSection = 4 << 20

var standardJSON = dialect{framing: "newline_delimited"}

func (r *reading) planJSON(ctx context.Context) (string, error) {
	if r.options.is("convert_strings_to_integers", true) || r.options.is("auto_detect", false) && !r.options.has("columns") {
		return "", errLeftAlone
	}
	root, flattens := &shape{}, r.call.function == readJSON && slices.Contains([]string{"", "auto", "array"}, r.options.text("format"))
	for sources := range slices.Chunk(r.sources, manyFiles) {
		found := make([][]*shape, len(sources))
		if err := r.each(len(sources), func(i int) (err error) {
			found[i], err = r.surveyJSON(ctx, sources[i], flattens, true)
			return err
		}); err != nil {
			return "", err
		}
		for _, other := range slices.Concat(found...) {
			root.merge(other)
		}
	}
	if r.dropEmpty() {
		return "", nil
	}
	r.NoRows = root.anywhere(array) && !root.anywhere(^(containers | traits))
	j := &jsonPlanner{reading: r}
	places, err := j.planColumns(ctx, root)
	if err != nil {
		return "", err
	}
	for _, s := range r.sources {
		s.untidy = s.untidy || j.rewrites
	}
	paths, d, err := r.prepare(ctx, standardJSON, nil, func(ctx context.Context, i int, visit rowVisitor) error {
		return r.convertJSON(ctx, r.sources[i], root, visit)
	})
	var columns structure
	var casts []string
	for _, place := range places {
		final, read := j.typeOf(place)
		place.Type = final.Text
		if columns = append(columns, place.Name, read.Text); final.Text != read.Text {
			casts = append(casts, fmt.Sprintf("CAST(%s AS %s) AS %[1]s", sqltext.QuoteName(place.Name), final.Text))
		}
	}
	if err = cmp.Or(err, j.err); err != nil {
		return "", err
	}
	r.options.remove("auto_detect", "sample_size", "maximum_sample_files", "maximum_depth", "field_appearance_threshold", "map_inference_threshold",
		"union_by_name", "dateformat", "timestampformat", "encoding", "compression")
	r.options["columns"], r.options["format"], r.options["records"] = columns, d.framing, strconv.FormatBool(!slices.Contains(places, root))
	return r.tableSQL(readJSON, paths, casts)
}

func (r *reading) longestObject() int {
	return max(longestRecord, int(r.call.options.number("maximum_object_size", 0)))
}

// surveyJSON finds the shape of a file's records. If it is hasty, it cuts the file into sections, and takes each value before it knows that the record is good.
func (r *reading) surveyJSON(ctx context.Context, file *source, flattens, hasty bool) (roots []*shape, err error) {
	var rows, faults []int
	err = r.withContent(file.File, func(c *content) error {
		parts := sectionsOf(c, r.Threads, hasty)
		file.wrapping, roots, rows, faults = c.wrapping, make([]*shape, len(parts)), make([]int, len(parts)), make([]int, len(parts))
		framings := make([]string, len(parts))
		defer func() { file.dialect.framing = slices.Max(framings) }()
		return r.each(len(parts), func(i int) error {
			s, count := &jsonScanner{root: &shape{}, notation: &r.notation, flattens: flattens && len(parts) == 1}, 0
			defer func() { rows[i], framings[i] = count, s.framing }()
			observe := func(at *shape, v values, start int) {
				if at.appearances++; v.kinds != 0 {
					at.profile.add(v, 1, example{value: s.text[start:s.i]})
				}
			}
			if roots[i] = (&shape{}); hasty {
				s.root, s.take = roots[i], observe
			}
			return s.scan(ctx, file.File, parts[i], c.wrapping, r.longestObject(), func(_, start int) error {
				if count++; s.fault.reason != "" {
					faults[i]++
				} else if !hasty {
					s.again(start, roots[i], false, observe)
				}
				return nil
			})
		})
	})
	if manyArrays := errors.Is(err, errManyArrays); manyArrays || hasty && faults != nil && (err != nil || slices.Max(faults) > 0) {
		return r.surveyJSON(ctx, file, flattens && !manyArrays, false)
	}
	for i := range rows {
		file.rows, file.untidy = file.rows+rows[i], file.untidy || faults[i] > 0 || file.hasMark
	}
	if file.unwrap(file.wrapping); file.rows == 0 {
		file.rows = -1
	} else if file.hasMark && file.encoding == "" {
		file.note("the byte-order mark was left out")
	}
	return roots, err
}

// sectionsOf cuts a large file of lines into parts that can be scanned at once.
func sectionsOf(c *content, threads int, cuts bool) (parts []io.Reader) {
	file, onDisk := c.raw.(*os.File)
	first, _, _ := strings.Cut(c.head, "\n")
	if !cuts || !onDisk || c.isSmall || c.wrapping != (wrapping{compression: "uncompressed"}) || !strings.HasPrefix(first, "{") || !json.Valid([]byte(first)) {
		return []io.Reader{c}
	}
	info, err := file.Stat()
	if err != nil {
		return []io.Reader{c}
	}
	for start, size := int64(0), info.Size(); start < size; {
		end := min(start+max(size/int64(max(threads, 1)), smallestSection), size)
		rest, _ := bufio.NewReader(io.NewSectionReader(file, end, size)).ReadBytes('\n') // The scan meets any error again.
		end += int64(len(rest))
		parts, start = append(parts, io.NewSectionReader(file, start, end-start)), end
	}
	return parts
}

// planColumns gives the place of each column, with its conversion.
func (j *jsonPlanner) planColumns(ctx context.Context, root *shape) (places []*shape, err error) {
	named, types := j.options.members("columns")
	known, declared := named, map[int]string{}
	for i, text := range types {
		declared[i] = text
	}
	if j.Known != nil && named == nil {
		if known, err = j.Known(ctx); err != nil {
			return nil, err
		}
	}
	// Where records are no objects, or their keys are data, each is the value of one column.
	all := root.profile.all()
	isRecord := !j.options.is("records", false) && (all.any(object) || all.count == 0 || len(named) > 1) &&
		(named != nil || !root.keysAreData(j.options, true) || len(root.fields) > 0 && slices.Contains(known, root.fields[0].name))
	var columns []*Column
	switch {
	case !isRecord && len(named) > 1, named != nil && root.anyKey != nil:
		return nil, errLeftAlone
	case !isRecord:
		places, columns = []*shape{root}, []*Column{root.describe(append(named, "json")[0], nil)}
	case named == nil:
		places, columns = root.fields, root.describe("", known).Fields
	default:
		for _, name := range named {
			places = append(places, root.field(name, true))
			columns = append(columns, root.field(name, true).describe(name, nil))
		}
	}
	if isRecord {
		root.container, j.rewrites = object, !all.only(object)
	}
	if err := j.findTargets(ctx, columns, declared); err != nil {
		return nil, err
	}
	for _, place := range places {
		j.plan(place, 1)
		if isRecord && place.Name != place.name {
			j.rewrites = true
			j.sources[0].note("the key %q was read as the column %q", place.name, place.Name)
		}
	}
	return places, j.err
}

// convertJSON visits each record of a file, written again on one line with each value spelled for its type.
func (r *reading) convertJSON(ctx context.Context, file *source, root *shape, visit rowVisitor) error {
	s := &jsonScanner{root: &shape{}, notation: &r.notation, flattens: file.dialect.framing == "array"}
	var to []byte
	return r.withContent(file.File, func(c *content) error {
		return s.scan(ctx, file.File, c, c.wrapping, r.longestObject(), func(line, start int) error {
			done := start
			if to = to[:0]; s.fault.reason == "" {
				s.again(start, root, true, func(at *shape, v values, start int) {
					converted, p := r.convertValue(at, v, s.text[start:s.i])
					if s.fault = cmp.Or(s.fault, p); converted != "" {
						to, done = append(append(to, s.text[done:start]...), converted...), s.i
					}
				})
			}
			if to = append(to, s.text[done:s.i]...); bytes.IndexByte(to, '\n') >= 0 {
				to = bytes.ReplaceAll(to, []byte("\n"), []byte(" "))
			}
			to = append(to, '\n')
			return visit(line, strings.TrimSuffix(s.text[start:s.i], "\r"), to, s.fault)
		})
	})
}

// convertValue gives what takes the place of a value's text, if anything does.
func (r *reading) convertValue(at *shape, v values, text string) (string, problem) {
	from := cell{text, valueCell}
	if unquoted, err := jsonlite.Unquote(text); text[0] == '"' && err == nil {
		from = cell{unquoted, jsonString}
	}
	switch {
	case v.kinds == objectKey:
		return jsonlite.Quote(at.Name), problem{}
	case v.kinds == 0, v.kinds == at.container, at.container == 0 && !at.quoted, at.container == 0 && at.class == asText && from.Kind == jsonString:
		return "", problem{}
	case at.container != 0 && (at.Column == nil || at.Name == ""):
		return "", problem{"is not a JSON object, as other records are", "remove it, or pass records = false to " + r.call.function}
	case at.container == 0 && classes[at.class].kinds == anything:
		return jsonlite.Quote(text), problem{}
	case at.container == 0:
		if converted, fits := at.convert(from, &r.notation, at.spelling); fits {
			return jsonlite.Quote(converted), problem{}
		}
	}
	if r.ignoresErrors() {
		return "null", problem{} // DuckDB does the same.
	}
	return "", r.misfit(&at.conversion, from.Text)
}
