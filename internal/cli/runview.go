package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// runView is a run in the JSON of the commands. Every key is present, with null for what does not apply.
type runView struct {
	ID         string          `json:"id"`
	Script     string          `json:"script"`
	Partition  *string         `json:"partition"`
	Status     jobs.Status     `json:"status"`
	Reason     string          `json:"reason"`
	Attempts   int             `json:"attempts"`
	Worker     *string         `json:"worker"`
	StartedAt  *string         `json:"started_at"`
	FinishedAt *string         `json:"finished_at"`
	Result     json.RawMessage `json:"result"`
	Error      *string         `json:"error"`
	Produced   []assets.Asset  `json:"produced"`
	Rows       jobs.Rows       `json:"rows"`

	Tag     string        `json:"tag,omitempty"`
	Parent  string        `json:"parent,omitempty"`
	Args    jobs.Args     `json:"args,omitempty"`
	Failure *jobs.Failure `json:"failure,omitempty"`
}

type runsView struct {
	Runs     []runView               `json:"runs"`
	Error    string                  `json:"error,omitempty"`
	Problems []diagnostic.Diagnostic `json:"problems,omitempty"`
}

func viewOf(r jobs.Run) runView {
	view := runView{
		ID: r.ID, Script: r.Script, Partition: orNull(r.Partition), Status: r.Status, Reason: reasonOf(r), Attempts: r.Attempts, Worker: orNull(r.Worker),
		StartedAt: timestamp(r.StartedAt), FinishedAt: timestamp(r.FinishedAt), Result: r.Result,
		Produced: append([]assets.Asset{}, r.Produced...), Rows: r.Rows, Tag: r.Tag, Parent: r.Parent, Args: r.Args, Failure: r.Failure,
	}
	if r.Failure != nil {
		view.Error = orNull(r.Failure.Error())
	}
	return view
}

func viewsOf(runs []jobs.Run) runsView {
	views := runsView{Runs: []runView{}}
	for _, r := range runs {
		views.Runs = append(views.Runs, viewOf(r))
	}
	return views
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// timestamp always has its fractional seconds, so that times sort as text.
func timestamp(t time.Time) *string {
	if t.IsZero() {
		return nil
	}
	return orNull(t.UTC().Format("2006-01-02T15:04:05.000000Z"))
}

func reasonOf(r jobs.Run) string { return strings.TrimSuffix(r.Reason+"; "+r.Note, "; ") }

// nameOf is the script, and the partition if the run has one.
func nameOf(r jobs.Run) string {
	if r.Partition == "" {
		return r.Script
	}
	return r.Script + " [" + r.Partition + "]"
}

func shortID(id string) string { return id[:min(8, len(id))] }

func elapsed(r jobs.Run) string {
	switch {
	case r.StartedAt.IsZero():
		return ""
	case r.FinishedAt.IsZero():
		return durationText(max(0, time.Since(r.StartedAt)))
	}
	return durationText(r.FinishedAt.Sub(r.StartedAt))
}

func rowsText(rows jobs.Rows) string {
	var parts []string
	for i, n := range []int64{rows.Inserted, rows.Updated, rows.Deleted, rows.Quarantined} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, []string{"inserted", "updated", "deleted", "quarantined"}[i]))
		}
	}
	return strings.Join(parts, ", ")
}

// detailOf is what is most worth knowing about a run.
func detailOf(r jobs.Run) string {
	var outputs []string
	for _, asset := range r.Produced[:min(2, len(r.Produced))] {
		outputs = append(outputs, asset.String())
	}
	if more := len(r.Produced) - len(outputs); more > 0 {
		outputs = append(outputs, fmt.Sprintf("%d more", more))
	}
	switch {
	case r.Status == jobs.StatusFailed && r.Failure != nil:
		first, _, _ := strings.Cut(r.Failure.Message, "\n")
		if runes := []rune(first); len(runes) > 100 {
			first = string(runes[:100]) + "…"
		}
		return first
	case r.Status == jobs.StatusSucceeded && len(outputs) > 0:
		return strings.TrimSuffix("wrote "+strings.Join(outputs, ", ")+"; "+r.Note, "; ")
	case r.Status == jobs.StatusSucceeded:
		return cmp.Or(r.Note, "wrote nothing")
	}
	return cmp.Or(r.Note, r.Reason)
}

func statusText(r jobs.Run) string {
	if r.Attempts > 1 {
		return fmt.Sprintf("%s (attempt %d)", r.Status, r.Attempts)
	}
	return string(r.Status)
}

// failureText gives the script's own file and line, its traceback and its last log lines.
func failureText(r jobs.Run) string {
	text := r.Failure.Error()
	if r.Failure.Stack != "" {
		text += "\n" + indent(r.Failure.Stack)
	}
	if len(r.Failure.LogTail) > 0 {
		text += "\n  last log lines:\n" + indent("| "+strings.Join(r.Failure.LogTail, "\n| "))
	}
	if id := shortID(r.ID); r.Blocking && r.NoSkip {
		text += fmt.Sprintf("\n  This run %s.", r.Note)
	} else if r.Blocking {
		text += fmt.Sprintf("\n  This run %s: %s, %s.", r.Note, diagnostic.Retry.On(id), diagnostic.Skip.On(id))
	} else if r.Unloaded {
		text += fmt.Sprintf("\n  Its table lacks this request until it is loaded or skipped: %s, %s.", diagnostic.Replay.On(r.Script).With("--failed"), diagnostic.Skip.On(id))
	}
	return printable(text)
}
