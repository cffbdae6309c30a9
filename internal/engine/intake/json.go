package intake

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// smallestSection is the least that is worth a thread of its own.
	smallestSection = 4 << 20
	// sparseKeys is how many keys records may have before rare ones can make DuckDB fold them all into one MAP.
	sparseKeys = 10
)

// jsonFile is what a scan found of one file.
type jsonFile struct {
	wrapping
	records int
}

// jsonSurvey gathers the shapes of a call's files.
type jsonSurvey struct {
	mu     sync.Mutex
	all    shape
	shapes int
}

func (s *jsonSurvey) add(scanner *jsonScanner) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all.merge(&scanner.root, &s.shapes)
}

func (r *reading) planJSON(ctx context.Context) error {
	detects := !r.options.has("columns") && !r.options.isOff("auto_detect")
	survey, found := &jsonSurvey{}, make([]jsonFile, len(r.files))
	err := r.each(func(i int) error {
		c, err := openContent(ctx, r.files[i], r.options)
		if err != nil {
			return err
		}
		defer c.close()
		if found[i].wrapping = c.wrapping; detects {
			if found[i].records, err = r.scanJSON(ctx, c, survey); err != nil {
				return unreadable(r.files[i], err)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if detects {
		if found = withoutEmpty(r, found, func(f jsonFile) bool { return f.records == 0 }); r.Empty {
			return nil
		}
		if err := r.widenSample(ctx, &survey.all, found); err != nil {
			return err
		}
	}
	if err := r.unwrapJSON(ctx, found); err != nil {
		return err
	}
	return r.checkJSONValues(ctx, &survey.all)
}

func (r *reading) newScanner(limit int) *jsonScanner {
	return &jsonScanner{limit: limit, longest: max(longestRecord, r.options.number("maximum_object_size"))}
}

// scanJSON counts a file's records, and adds their shape to the survey.
func (r *reading) scanJSON(ctx context.Context, c *content, survey *jsonSurvey) (records int, err error) {
	scanners, err := r.scanSections(ctx, c)
	if err == nil && scanners == nil {
		scanners = []*jsonScanner{r.newScanner(0)}
		err = scanners[0].scan(c)
	}
	for _, scanner := range scanners {
		survey.add(scanner)
		if records += scanner.records; scanner.skippedLine {
			records++ // A file that is cut off in its first record is not empty.
		}
	}
	return records, err
}

// scanSections scans the parts of a large file of lines at once. It gives nil for any other file.
func (r *reading) scanSections(ctx context.Context, c *content) ([]*jsonScanner, error) {
	file, onDisk := c.raw.(*os.File)
	if !onDisk || c.compression != "uncompressed" || c.encoding != "" || c.marked {
		return nil, nil
	}
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	count := min(int64(r.Threads), info.Size()/smallestSection)
	if count < 2 {
		return nil, nil
	}
	first := r.newScanner(1)
	if first.scanRecords(c.head()); first.records == 0 || first.spansLines {
		return nil, nil
	}
	var group errgroup.Group
	var scanners []*jsonScanner
	for start := int64(0); start < info.Size(); {
		end := lineEndAfter(file, start+info.Size()/count, info.Size())
		scanner, section := r.newScanner(0), io.NewSectionReader(file, start, end-start)
		group.Go(func() error { return scanner.scan(interruptible{ctx, section}) })
		scanners, start = append(scanners, scanner), end
	}
	if err := group.Wait(); err != nil || slices.ContainsFunc(scanners, func(s *jsonScanner) bool { return s.skippedLine }) {
		return nil, err
	}
	return scanners, nil
}

func lineEndAfter(file *os.File, offset, size int64) int64 {
	lines := bufio.NewReader(io.NewSectionReader(file, offset, size))
	for {
		part, err := lines.ReadSlice('\n')
		if offset += int64(len(part)); err == nil {
			return offset
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return size
		}
	}
}

// widenSample has DuckDB look at every record, if the first ones would mislead it.
func (r *reading) widenSample(ctx context.Context, all *shape, found []jsonFile) error {
	if r.options.has("sample_size") || len(found) == 1 && found[0].records <= sampledRows {
		return nil
	}
	c, err := openContent(ctx, r.files[0], r.options)
	if err != nil {
		return err
	}
	defer c.close()
	sample := r.newScanner(sampledRows)
	if err := sample.scan(c); err != nil {
		return unreadable(r.files[0], err)
	}
	path, differs := all.find(&sample.root, func(at, sampled *shape) bool {
		return sampled == nil || at.key == otherKeys || !sampled.kinds.covers(at.kinds)
	})
	if differs {
		r.setDefault("sample_size", int64(-1))
		r.setDefault("maximum_sample_files", int64(-1))
		if len(all.fields) > max(2*len(sample.root.fields), sparseKeys) {
			r.setDefault("field_appearance_threshold", int64(0))
		}
		r.note(r.files[0], "types were detected from every record, because later ones differ from the first in %q", strings.Join(path, "."))
	}
	return nil
}

// unwrapJSON copies the files that DuckDB cannot read as they are stored.
func (r *reading) unwrapJSON(ctx context.Context, found []jsonFile) error {
	needsCopy := func(f jsonFile) bool { return f.marked || f.encoding != "" || f.misnamed }
	if !slices.ContainsFunc(found, needsCopy) {
		return nil
	}
	for i, f := range found {
		r.noteWrapping(r.files[i], f.wrapping)
		if f.marked && f.encoding == "" {
			r.note(r.files[i], "the byte-order mark was left out")
		}
	}
	err := r.copyFiles(func(i int) bool { return needsCopy(found[i]) || r.options.has("compression") }, func(i int, to *bufio.Writer) error {
		c, err := openContent(ctx, r.files[i], r.options)
		if err != nil {
			return err
		}
		defer c.close()
		_, err = io.Copy(to, c.Reader)
		return err
	})
	r.removeOptions("compression")
	return err
}

func (r *reading) noteWrapping(file File, w wrapping) {
	if w.misnamed {
		r.note(file, "read as %s, whatever its name says", w.compression)
	}
	if w.encoding != "" && !r.options.has("encoding") {
		r.note(file, "read as %s", w.encoding)
	}
}
