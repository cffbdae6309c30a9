package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/worker/runner"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// progressEvery bounds the calls that are made again after a crash, where they landed nothing.
const progressEvery = 250 * time.Millisecond

// event is one record, in each of the forms in which a script may take it.
type event struct {
	// name says which record it is.
	name     string
	position triggers.Position
	// record is nil for a CDC change.
	record *triggers.Record
	// args are those of main.
	args map[string]any
	// payload and extras make a preprocessor's event. One of the older form gets legacy in the place of payload, if that is set.
	payload, legacy, extras map[string]any
	skipPreprocessor        bool
	// row is its entry of trigger_events.
	row any
	// fault is set if the script cannot be given args without loss, and damage if a preprocessor cannot be given its event either.
	fault, damage error
}

// eventsOf reads a batch from its start.
func (a *attempt) eventsOf(b batch) iter.Seq2[event, error] {
	return func(yield func(event, error) bool) {
		for _, path := range b.files {
			if !a.yieldPart(b, path, yield) {
				return
			}
		}
	}
}

// yieldPart reports whether the next part is wanted.
func (a *attempt) yieldPart(b batch, path string, yield func(event, error) bool) bool {
	part, err := os.Open(path)
	if err != nil {
		yield(event{}, err)
		return false
	}
	defer part.Close()
	if b.adapter() == nil {
		return a.yieldRecords(b.Kind, part, yield)
	}
	for change, err := range cdc.ReadChanges(part) {
		if !yield(changeEvent(b.adapter(), change), err) || err != nil {
			return false
		}
	}
	return true
}

// runBatches runs a script on its batches: once, or once for each record.
func (a *attempt) runBatches(ctx context.Context, args jobs.Args) (json.RawMessage, error) {
	switch {
	case !a.script.ReadsBatches():
		return a.runEach(ctx, args)
	case a.script.Language == deploy.DuckDB && (a.Call == nil || len(a.Group) > 0):
		return a.runOnce(ctx, args, nil)
	}
	rows := []any{}
	for _, b := range a.batches {
		for e, err := range pendingEvents(b, a.eventsOf(b)) {
			if err == nil && a.Call != nil {
				args, err = a.withArguments(args, e.args)
			}
			if err != nil {
				return nil, err
			}
			rows = append(rows, e.row)
		}
	}
	if a.script.Language == deploy.DuckDB {
		return a.runOnce(ctx, args, nil)
	}
	var err error
	if args[deploy.TriggerEvents], err = json.Marshal(rows); err != nil {
		return nil, err
	}
	return a.runOnce(ctx, args, nil)
}

// pendingEvents leaves out the records that have been dealt with.
func pendingEvents(b batch, all iter.Seq2[event, error]) iter.Seq2[event, error] {
	return func(yield func(event, error) bool) {
		index := int64(-1)
		for e, err := range all {
			if index++; index < b.From && err == nil {
				continue
			}
			if !yield(e, err) || b.Only {
				return
			}
		}
	}
}

// withArguments adds an event's arguments to the run's. An event chooses neither the database nor the partition's spelling.
func (a *attempt) withArguments(own jobs.Args, given map[string]any) (args jobs.Args, err error) {
	args = jobs.Args{}
	for name, value := range given {
		if name == infer.DatabaseArgument && a.script.Language == deploy.PostgreSQL {
			continue
		}
		if args[name], err = json.Marshal(value); err != nil {
			return nil, fmt.Errorf("argument %s: %w", name, err)
		}
	}
	maps.Copy(args, own)
	return args, nil
}

// calls hands out a batch's records one at a time, and notes how far the script has come.
type calls struct {
	*attempt
	batch batch
	own   jobs.Args

	mu   sync.Mutex
	pull func() (event, error, bool)
	// current names the record whose call is under way. index counts those before it.
	current  string
	position triggers.Position
	record   *triggers.Record
	index    int64
	noted    time.Time
	fault    error
}

// runEach calls the script once for each record, from the first that no earlier attempt got through.
func (a *attempt) runEach(ctx context.Context, args jobs.Args) (result json.RawMessage, err error) {
	c := &calls{attempt: a, batch: a.batches[0], own: args, index: a.batches[0].From, noted: time.Now()}
	var stop func()
	c.pull, stop = iter.Pull2(pendingEvents(c.batch, a.eventsOf(c.batch)))
	a.calls = c
	if a.script.Language == deploy.Python || a.script.Language == deploy.TypeScript {
		result, err = a.runOnce(ctx, args, c)
	} else {
		for err == nil {
			var call *runner.Call
			if call, err = c.next(ctx); call == nil {
				break
			}
			result, err = a.runOnce(ctx, call.Args, nil)
			a.FullRefresh = false
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if stop(); c.fault != nil {
		err = c.fault
	}
	if err == nil || a.Call != nil {
		return result, err
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if a.outcome.Done = a.done.Load(); c.current == "" || errors.Is(err, context.Canceled) {
		return nil, err
	}
	failure := a.failure(err)
	failure.Record, a.outcome.RecordFailed = c.current, a.outcome.Done == c.index && !a.savesVolumesAtEnd()
	return nil, failure
}

// next takes the last call as done, and gives the next, or nil.
func (c *calls) next(ctx context.Context) (call *runner.Call, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer func() { c.fault = errors.Join(c.fault, err) }()
	if c.current != "" {
		c.current, c.index = "", c.index+1
		if err := c.noteProgress(ctx); err != nil {
			return nil, err
		}
	}
	e, err, more := c.pull()
	if !more || err != nil {
		return nil, err
	}
	c.current, c.position, c.record = e.name, e.position, e.record
	return c.callFor(e)
}

// noteProgress logs what a call has landed together with its end, so that a retry lands it no second time.
func (c *calls) noteProgress(ctx context.Context) error {
	if c.Call != nil || c.shadow != nil || c.batch.Only || c.index == c.batch.Records || c.savesVolumesAtEnd() {
		return nil
	}
	c.done.Store(c.index)
	if len(c.session.Objects.Pending()) == 0 && time.Since(c.noted) < progressEvery {
		return nil
	}
	c.noted = time.Now()
	return c.Checkpoint(ctx, c.State())
}

// savesVolumesAtEnd reports whether the calls share a process that saves volumes only once all have succeeded.
func (a *attempt) savesVolumesAtEnd() bool {
	return a.script.Language != deploy.Bash && slices.ContainsFunc(a.script.Annotations.Volumes, func(m assets.Mount) bool { return !m.ReadOnly })
}

func (c *calls) callFor(e event) (call *runner.Call, err error) {
	call = &runner.Call{}
	given := map[string]any{}
	switch {
	case e.damage != nil:
		err = e.damage
	case c.script.HasPreprocessor && !e.skipPreprocessor:
		call.Event, err = json.Marshal(c.preprocessorArguments(e))
	case e.fault != nil:
		err = e.fault
	default:
		maps.Copy(given, e.args)
	}
	if c.script.UsesTriggerEvents {
		given[deploy.TriggerEvents] = []any{e.row}
	}
	if err == nil {
		call.Args, err = c.withArguments(c.own, given)
	}
	if err != nil {
		return nil, err
	}
	return call, nil
}

func (c *calls) preprocessorArguments(e event) map[string]any {
	takes := func(name string) bool {
		return slices.ContainsFunc(c.script.PreprocessorParams, func(p deploy.Param) bool { return p.Name == name })
	}
	kind, fields := c.batch.Kind, map[string]any{}
	if takes("event") && !takes("wm_trigger") {
		maps.Copy(fields, e.extras)
		maps.Copy(fields, e.payload)
		fields["kind"] = kind
		return map[string]any{"event": fields}
	}
	if maps.Copy(fields, e.legacy); e.legacy == nil {
		maps.Copy(fields, e.payload)
	}
	fields["wm_trigger"] = map[string]any{"kind": kind, kind: e.extras}
	return fields
}

// identity names the record of the call that is under way, for a managed write.
func (c *calls) identity() string { return fmt.Sprintf("%s #%d", c.batch.stamp, c.index) }
