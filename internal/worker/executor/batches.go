package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// abandonedAfter is the age at which fetched batches can only be those of a worker that was killed.
const abandonedAfter = 7 * 24 * time.Hour

// parallelFetches hides a bucket's latency from a run of many small parts, such as webhooks.
const parallelFetches = 8

// batch is one of the run's batches, with its parts as files on this machine.
type batch struct {
	jobs.Batch
	stamp string
	files []string
}

// adapter is nil unless the batch holds CDC changes.
func (b batch) adapter() cdc.Adapter { return kinds.All[b.Kind].CDC }

// fetchBatches finds the run's batches. release removes any copies, and is never nil.
func (a *attempt) fetchBatches(ctx context.Context) (release func(), err error) {
	versions := a.Batches()
	if a.Call != nil && a.Version == nil {
		versions = append([]jobs.Version{{Stamp: a.Run, Batch: a.Call}}, a.Group...)
	}
	folder := filepath.Join(a.BatchDir, a.String())
	release = func() {}
	var fetches errgroup.Group
	fetches.SetLimit(parallelFetches)
	for _, version := range versions {
		b := batch{Batch: *version.Batch, stamp: version.Stamp}
		// The parts of CDC changes name their own format.
		if b.adapter() == nil && !triggers.HoldsRecords(b.Shape) {
			_ = fetches.Wait()
			return release, diagnostic.ScriptError.Errorf("the batch has the format %q, which this version does not read", b.Shape).WithFix("upgrade Millrace")
		}
		for i, part := range b.Parts {
			file, isLocal := a.Storage.Folders.Batches.File(part)
			if !isLocal {
				file, release = filepath.Join(folder, strconv.Itoa(len(a.batches))+"-"+strconv.Itoa(i)), func() { _ = os.RemoveAll(folder) }
			}
			fetches.Go(func() error { return a.fetchPart(ctx, *version.Batch, part, file, isLocal) })
			b.files = append(b.files, file)
		}
		a.batches = append(a.batches, b)
	}
	return release, fetches.Wait()
}

// fetchPart sees that a file holds one part of a batch, intact.
func (a *attempt) fetchPart(ctx context.Context, b jobs.Batch, part, file string, isLocal bool) (err error) {
	if isLocal {
		_, err = a.Storage.Folders.Batches.Stat(ctx, part)
	} else {
		err = a.download(ctx, part, file)
	}
	if err == nil && kinds.All[b.Kind].CDC == nil {
		err = checkIntact(file)
	}
	lost := func(how string) error {
		fault, restore := diagnostic.ScriptError.Errorf("the batch with %s %s", b.Range, how), "restore "+a.Storage.Folders.Batches.Prefix+part+" in the default storage"
		if a.deployment.IsMirror(a.script) {
			return fault.WithFixf("%s, or run %s", restore, diagnostic.Resync.Action())
		}
		return fault.WithFix(restore + ", or skip the run")
	}
	switch {
	case errors.Is(err, storage.ErrNotFound):
		return lost("is no longer stored")
	case errors.Is(err, errDamaged):
		return lost("does not match its checksum")
	case err != nil:
		return fmt.Errorf("fetch the batch with %s: %w", b.Range, err)
	}
	return nil
}

var errDamaged = errors.New("the part is damaged")

func checkIntact(file string) error {
	content, err := os.ReadFile(file)
	if err == nil && !triggers.Intact(content) {
		return errDamaged
	}
	return err
}

func (e *Executor) download(ctx context.Context, part, path string) error {
	e.cleanUpOnce.Do(e.removeAbandoned)
	folder := e.Storage.Folders.Batches
	body, err := folder.Store.Open(ctx, folder.Prefix+part, 0, -1)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, body)
	return errors.Join(err, file.Close())
}

func (e *Executor) removeAbandoned() {
	entries, _ := os.ReadDir(e.BatchDir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.RemoveAll(filepath.Join(e.BatchDir, entry.Name()))
		}
	}
}

// eventsTable describes trigger_events for a DuckDB script that names it. With no batch, the table is empty.
func (a *attempt) eventsTable() *batches.Events {
	if !a.script.UsesTriggerEvents {
		return nil
	}
	events := &batches.Events{Changes: a.deployment.ReadsChanges(a.script)}
	if len(a.SourceTables) > 0 && a.script.WritesEachTable() {
		events.Written = map[string]bool{}
		taken := a.deployment.TakenNames(a.script)
		for _, table := range a.SourceTables {
			events.Written[table.String()] = taken[a.script.Managed().Target.ForTable(table.Schema, table.Name)] == ""
		}
	}
	for _, b := range a.batches {
		events.Changes = b.adapter() != nil
		events.Batches = append(events.Batches, batches.Batch{Stamp: b.stamp, Trigger: b.PositionsKey(), Files: b.files, From: b.From, Only: b.Only, Unlogged: a.Call != nil})
	}
	return events
}

// keepOwnTable is for a script that has been edited from {table} to one table, while batches of all the tables waited.
// It reports whether those leave it anything to read. A mirror gets a new copy instead.
func (a *attempt) keepOwnTable(events *batches.Events) (bool, error) {
	if events == nil || len(a.batches) == 0 || a.batches[0].Shape != cdc.EachTableShape || a.script.WritesEachTable() || a.deployment.IsMirror(a.script) {
		return true, nil
	}
	tables := slices.Clone(a.SourceTables)
	for _, t := range a.deployment.Triggers {
		var selection cdc.Selection
		// The trigger lists all its former tables until its source has taken up the edit.
		if t.Name == a.batches[0].Trigger && len(tables) > 1 && json.Unmarshal(t.Spec, &selection) == nil {
			tables = slices.DeleteFunc(tables, func(table triggers.Table) bool { return !selection.MayTake(table.Schema, table.Name) })
		}
	}
	if len(tables) != 1 {
		return false, diagnostic.ScriptError.New("the batch was read for a target with {table}, and which of its tables this script follows cannot be told").
			WithFix("name one table in the trigger, as in tables: [public.orders], and retry the run; or put {table} back in the target")
	}
	return events.KeepTable(tables[0].String())
}
