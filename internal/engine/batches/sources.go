package batches

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
	"github.com/millrace/millrace/pkg/triggers"
)

// splitBuffer is how much of the tables' changes Split holds in memory.
const splitBuffer = 16 << 20

// Source is one source table's share of a run's batches.
type Source struct {
	// Schema and Name are empty for a script of one table, which follows it under any name.
	Schema, Name string
	// all are the batches that touch it, and pending those of them that its lake table lacks.
	all, pending []Batch
	// entries are by the batch's stamp.
	entries  map[string][]entry
	segments []*changes
}

func (s *Source) String() string { return s.Schema + "." + s.Name }

// Sources reads the headers of the batches. Unless eachTable is set, all their changes are of one source.
func (e *Events) Sources(eachTable bool) (sources []*Source, err error) {
	headers, byName, seen := headerReader{}, map[[2]string]*Source{}, map[string]bool{}
	for _, b := range e.Batches {
		if seen[b.Stamp] {
			continue
		}
		seen[b.Stamp] = true
		// Each table is given the positions of the whole batch, which are read once.
		whole := b
		b.positions = sync.OnceValues(func() ([]triggers.Range, error) { return whole.ranges(true) })
		for _, file := range b.Files {
			entries, err := headers.read(file)
			if err != nil {
				return nil, err
			}
			for _, listed := range entries {
				var name [2]string
				if eachTable {
					name = [2]string{listed.table.Schema, listed.table.Name}
				}
				s := byName[name]
				if s == nil {
					s = &Source{Schema: name[0], Name: name[1], entries: map[string][]entry{}}
					byName[name], sources = s, append(sources, s)
				}
				if s.entries[b.Stamp] == nil {
					s.all = append(s.all, b)
				}
				s.entries[b.Stamp] = append(s.entries[b.Stamp], listed)
			}
		}
	}
	if len(e.Batches) == 0 || len(sources) == 0 && !eachTable {
		return nil, noChangesError()
	}
	return sources, nil
}

// FindPending notes in each source's write the batches that its table lacks.
func FindPending(ctx context.Context, target *lake.Lake, sources []*Source, writes []*lake.Write) error {
	return target.ReadTogether(ctx, func(target *lake.Lake) error {
		events := make([]*Events, len(sources))
		for i, s := range sources {
			events[i], writes[i].Objects = &Events{Changes: true, Batches: slices.Clone(s.all)}, nil
		}
		err := findLoaded(ctx, target, events, writes)
		for i, s := range sources {
			s.pending = events[i].Batches
		}
		return err
	})
}

// Split gives each source its pending changes in files of its own, in dir. It reads each part once at most, and counts the changes that tables have loaded.
func (e *Events) Split(sources []*Source, strategy assets.Strategy, dir string) (skipped int, err error) {
	split := splitter{dir: dir, routes: map[[2]string]map[int]route{}, outputs: map[*schema]*output{}}
	for _, s := range sources {
		s.cut(strategy.Properties().Upserts, &split)
	}
	for _, b := range e.Batches {
		for i := 0; i < len(b.Files) && err == nil; i++ {
			err = split.read(b, b.Files[i])
		}
	}
	if err == nil {
		err = split.flush()
	}
	if err != nil {
		return 0, fmt.Errorf("read the trigger's batch: %w", err)
	}
	for _, s := range sources {
		s.segments = slices.DeleteFunc(s.segments, func(c *changes) bool {
			// A batch from before an edit of the script may have no key, or the changes of several tables. The edit brings a new copy.
			ofEachTable := s.Name == "" && c.table.Key != nil
			return split.isAllLoaded(c) || strategy.Properties().Keyed && (len(c.Key) == 0 || ofEachTable)
		})
	}
	return split.skipped, nil
}

// cut divides the changes into segments, which are written one after another. Where only the last state counts, that is one
// segment, from the last copy on. Otherwise a copy is one by itself, and a batch that brings other columns begins one.
func (s *Source) cut(onlyLastState bool, split *splitter) {
	var open *changes
	// Parts are read in place unless one needs sorting out, so that a segment is one scan.
	sorted := slices.ContainsFunc(s.pending, func(b Batch) bool {
		return b.loaded != nil || slices.ContainsFunc(s.entries[b.Stamp], func(e entry) bool { return e.shared })
	})
	for _, b := range s.pending {
		entries := s.entries[b.Stamp]
		if open != nil && !onlyLastState && slices.ContainsFunc(entries, func(e entry) bool { return e.table != open.latest.Table }) {
			open = nil
		} else if open != nil {
			open.beginBatch()
		}
		for i, e := range entries {
			newCopy := e.isCopy() && (i == 0 || !open.CopiedAt.Equal(e.header.CopiedAt))
			if newCopy && onlyLastState {
				s.segments = nil
			}
			if open == nil || newCopy || !onlyLastState && open.isCopy() && !e.isCopy() {
				open = &changes{}
				s.segments = append(s.segments, open)
			}
			if sorted && !e.isCopy() {
				split.add(b, e, open.add(e, cdc.AllTables))
			} else {
				in := open.add(e, e.index)
				in.files = append(in.files, e.file)
			}
		}
	}
}

// SkipToCopy gives up the changes before the last copy, and reports whether there were any.
func (s *Source) SkipToCopy() bool {
	for i, c := range slices.Backward(s.segments) {
		if c.isCopy() {
			s.segments = s.segments[i:]
			return i > 0
		}
	}
	return false
}

// splitter sorts the lines of parts into a file for each schema.
type splitter struct {
	dir string
	// routes are by a batch's stamp and a part's file, and then by the index of a table in its header.
	routes            map[[2]string]map[int]route
	outputs           map[*schema]*output
	buffered, skipped int
}

type route struct {
	to     *output
	loaded func(triggers.Position) bool
}

type output struct {
	file  string
	lines []byte
	// kept and skipped say that it has had a line, and that one was left out.
	kept, skipped bool
}

func (s *splitter) add(b Batch, e entry, to *schema) {
	if s.outputs[to] == nil {
		to.files = []string{filepath.Join(s.dir, strconv.Itoa(len(s.outputs)))}
		s.outputs[to] = &output{file: to.files[0]}
	}
	part := [2]string{b.Stamp, e.file}
	if s.routes[part] == nil {
		s.routes[part] = map[int]route{}
	}
	s.routes[part][e.index] = route{s.outputs[to], b.loaded}
}

func (s *splitter) read(b Batch, file string) error {
	routes := s.routes[[2]string{b.Stamp, file}]
	if delete(s.routes, [2]string{b.Stamp, file}); routes == nil {
		return nil
	}
	part, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	_, lines, _ := bytes.Cut(part, []byte("\n"))
	for line := range bytes.Lines(lines) {
		index := cdc.TableOf(line)
		if index < 0 {
			return errors.New("a stored change names no table")
		}
		r, wanted := routes[index]
		if !wanted {
			continue
		}
		if r.loaded != nil {
			if p, err := cdc.PositionOf(line); err != nil {
				return err
			} else if r.loaded(PositionOf(b.Trigger, p)) {
				s.skipped, r.to.skipped = s.skipped+1, true
				continue
			}
		}
		r.to.lines, r.to.kept, s.buffered = append(r.to.lines, line...), true, s.buffered+len(line)
	}
	if s.buffered < splitBuffer {
		return nil
	}
	return s.flush()
}

// flush also makes the file of a schema that has no lines.
func (s *splitter) flush() error {
	if s.buffered = 0; len(s.outputs) > 0 {
		if err := os.MkdirAll(s.dir, 0o700); err != nil {
			return err
		}
	}
	for _, out := range s.outputs {
		file, err := os.OpenFile(out.file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		_, err = file.Write(out.lines)
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
		out.lines = nil
	}
	return nil
}

// isAllLoaded is false of a segment that never had a change, and only brings new columns.
func (s *splitter) isAllLoaded(c *changes) (loaded bool) {
	for _, in := range c.schemas {
		out := s.outputs[in]
		if out == nil || out.kept {
			return false
		}
		loaded = loaded || out.skipped
	}
	return loaded
}

// Stage fills in a write with the rows that its query makes of the source's changes. For each part it makes trigger_events,
// and has evaluate keep that query's rows in a temporary table. It reports whether there is anything to write.
func (s *Source) Stage(ctx context.Context, conn *sql.Conn, to *Destination, keys []string, evaluate func(sqltext.Statement) (table string, err error)) (bool, error) {
	var parts []lake.Part
	for _, c := range s.segments {
		var part lake.Part
		var err error
		query := to.query
		if to.copied = to.copied || c.isCopy(); to.write.Strategy.Properties().Keyed {
			r := reduction{changes: c, conn: conn, to: to, history: to.write.Strategy.Properties().KeepsHistory}
			if part, err = r.plan(ctx, keys); err == nil && part.Mirror == nil {
				continue
			} else if err == nil && part.Mirror.Steps != "" {
				query = r.query.WithColumn(lake.StepColumn)
			}
		} else {
			err = c.defineLog(ctx, conn, to)
		}
		if err == nil {
			part.Staged, err = evaluate(query)
		}
		if err != nil {
			return false, err
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return false, nil
	}
	w, last := to.write, parts[len(parts)-1]
	w.Leading, w.Staged, w.Keys, w.Mirror = parts[:len(parts)-1], last.Staged, last.Keys, last.Mirror
	return true, nil
}
