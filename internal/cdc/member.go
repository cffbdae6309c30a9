package cdc

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// autoResyncEvery bounds what resync: auto costs a source that drifts all the time.
const autoResyncEvery = time.Hour

// Membership is what the log keeps of a trigger, apart from its tables.
type Membership struct {
	// From is the position from which it takes changes. It is 0 until the trigger has joined, and again during a resync.
	From        uint64 `json:"from"`
	PublishedIn string `json:"publication,omitempty"`
	// Version is that of a mirror's query and source, or of a target with {table}. Its tables are copied again when that changes.
	Version string `json:"version,omitempty"`
	// Resyncs counts the requests that have been taken up. Resyncing is set from then until the trigger has joined.
	Resyncs   int  `json:"resyncs,omitempty"`
	Resyncing bool `json:"resyncing,omitempty"`
	// Stopped says why the trigger lacks changes that the database can no longer give.
	Stopped string `json:"stopped,omitempty"`
	// ResyncedAt is the time of the last automatic resync.
	ResyncedAt time.Time `json:"resynced_at,omitzero"`
	// Unlisted is set for a trigger that joined before the log held its tables. It has had the copies of those that it names.
	Unlisted bool `json:"unlisted,omitempty"`
	// LastScript is kept for a time when the script has errors.
	LastScript Script `json:"wants"`
}

// Member is a trigger within a session.
type Member[T any] struct {
	Trigger
	Membership
	// Tables are keyed by <schema>.<table>.
	Tables map[string]*Followed[T]
	// Fault keeps the whole trigger from being served until its cause is gone. Match sets it, and the adapter may too.
	Fault *diagnostic.Diagnostic
	// Warnings are the adapter's to set.
	Warnings []string

	session                 *Session[T]
	served, resyncRequested bool
	writer                  *Writer
	// copied holds the copies that wait for the next hand-off.
	copied triggers.Batch
}

// Followed is one source table of a trigger.
type Followed[T any] struct {
	Schema, Name string
	TableState[T]
	// Key is a mirror's, spelled as the database does.
	Key []string
	// Rows is kept up with each change, if the adapter has set it.
	Rows *int64
	// Fault keeps the table from being followed until its cause is gone.
	Fault *diagnostic.Diagnostic
	// KeysRepeat says that a key may be inserted twice with no delete between.
	KeysRepeat bool
	// Gone says that the database has no such table now. Its earlier changes are still taken.
	Gone bool
	// Waits puts its copy off until the adapter unsets it. It is still listed as copying.
	Waits bool

	everCopied, unsaved bool
}

// TableState is the Detail of a table in the log.
type TableState[T any] struct {
	// From is the first position that its copy does not hold, or 0 if it needs a copy.
	From uint64 `json:"from,omitempty"`
	// Stopped says why only a resync can make its mirror right.
	Stopped    string    `json:"stopped,omitempty"`
	ResyncedAt time.Time `json:"resynced_at,omitzero"`
	// Excluded names the columns that are left out, and Exclusions is a digest of the entries that did so.
	Excluded   []string `json:"excluded,omitempty"`
	Exclusions string   `json:"exclusions,omitempty"`
	// Known is the adapter's. It stays through a resync, until the copy replaces it.
	Known T `json:"known"`
}

func (t *Followed[T]) String() string { return t.Schema + "." + t.Name }

// Following reports whether the table has its copy, and nothing has stopped it.
func (t *Followed[T]) Following() bool { return t.From != 0 && t.Stopped == "" && t.Fault == nil }

// Takes reports whether the changes of a commit are to be written.
func (t *Followed[T]) Takes(lsn uint64) bool { return t.Following() && lsn >= t.From }

// Save has the next hand-off log Known, if that has changed. Match, Stop and Copy do so themselves.
func (t *Followed[T]) Save() { t.unsaved = true }

// NeedsCopy reports whether the next snapshot is to copy the table.
func (t *Followed[T]) NeedsCopy() bool {
	return t.From == 0 && t.Stopped == "" && t.Fault == nil && !t.Gone && !t.Waits
}

// Restart has the table copied again.
func (t *Followed[T]) Restart() { t.From, t.Stopped, t.Rows, t.unsaved = 0, "", nil, true }

// SortedTables gives the tables in the order of their names.
func (m *Member[T]) SortedTables() (tables []*Followed[T]) {
	for _, name := range slices.Sorted(maps.Keys(m.Tables)) {
		tables = append(tables, m.Tables[name])
	}
	return tables
}

func (m *Member[T]) load(from triggers.Progress) error {
	// A script with errors is served as its last valid version, so that its changes wait in its inbox while the stream moves on.
	if _, known := from.Members[m.Path]; m.Broken && known && m.From != 0 {
		m.Broken, m.Script = false, m.LastScript
	}
	m.resyncRequested = from.Resyncs[m.Path] > m.Resyncs
	for name, stored := range from.Tables[m.Path] {
		t := &Followed[T]{Schema: stored.Schema, Name: stored.Name, Key: stored.Key, everCopied: stored.Copied, unsaved: true}
		if err := json.Unmarshal(stored.Detail, &t.TableState); err != nil {
			return fmt.Errorf("read the position of %s: %w", name, err)
		}
		if stored.Rows != nil {
			t.Rows = new(*stored.Rows)
		}
		if stored.ResyncRequested && (!m.PerMessage || t.Stopped != "") {
			t.Restart()
			m.resyncRequested = m.resyncRequested || m.hasOneTable()
		}
		m.Tables[name] = t
	}
	m.writer, m.Resyncs = m.newWriter(), from.Resyncs[m.Path]
	if m.Broken {
		m.Resyncing = m.Resyncing || m.resyncRequested
	} else if m.LastScript = m.Script; m.needsRestart() {
		m.restart()
	}
	m.Version = m.version()
	if m.From != 0 && m.Stopped == "" && m.PublishedIn != m.Publication {
		m.Stopped = fmt.Sprintf("the trigger has changed from the publication %s to %s", m.PublishedIn, m.Publication)
	}
	return nil
}

// needsRestart is false for a resync of a script that is called for each change and has missed none, since it gets no copy.
func (m *Member[T]) needsRestart() bool {
	return m.Resyncing || m.version() != "" && m.version() != m.Version ||
		m.resyncRequested && (!m.PerMessage || m.Stopped != "" || m.PublishedIn != m.Publication)
}

func (m *Member[T]) version() string {
	switch {
	case m.Mirror == nil && m.HasEachTable():
		return Digest(m.EachTable)
	case m.Mirror == nil:
		return ""
	case m.HasEachTable():
		return Digest([]any{m.Mirror.Version, m.Publication})
	}
	return Digest([]any{m.Mirror.Version, m.Publication, m.Selection.Tables})
}

func (m *Member[T]) hasOneTable() bool { return !m.HasEachTable() && (m.OneTable || m.Mirror != nil) }

// restart has the trigger join again, with a new copy of every table.
func (m *Member[T]) restart() {
	m.From, m.Stopped, m.Unlisted, m.Resyncing = 0, "", false, m.Resyncing || m.resyncRequested
	for _, t := range m.Tables {
		t.Restart()
	}
}

// Join has a trigger take the changes from a position with no copy, as it does on a stream that another program has read.
func (m *Member[T]) Join(from uint64) {
	m.join(from)
	for _, t := range m.Tables {
		if t.NeedsCopy() {
			t.From, t.unsaved = from, true
		}
	}
}

func (m *Member[T]) join(from uint64) {
	m.From, m.PublishedIn, m.Resyncing, m.resyncRequested = from, m.Publication, false, false
}

// Stop ends the following of a table until a resync. The cause is a clause, such as "a column of public.orders has been renamed".
// In mid-stream it is logged with the next hand-off, after which the adapter calls Settle: see TakeStopped.
func (m *Member[T]) Stop(t *Followed[T], cause string) {
	if t.Stopped != "" {
		return
	}
	if t.Stopped, t.unsaved = cause, true; m.hasOneTable() {
		m.writer.Discard() // It may hold half of a transaction.
	}
	m.session.stopped = true
	m.session.dueWithin(0)
}

func (m *Member[T]) mayResync(stopped string, last time.Time) bool {
	return stopped != "" && m.Resync == resyncAuto && !m.Broken && time.Since(last) >= autoResyncEvery
}

func (m *Member[T]) tablesDueResync() (due []*Followed[T]) {
	for _, t := range m.Tables {
		if m.Stopped == "" && m.Fault == nil && t.Fault == nil && !t.Gone && m.mayResync(t.Stopped, t.ResyncedAt) {
			due = append(due, t)
		}
	}
	return due
}

func (m *Member[T]) resyncIfDue() {
	now := time.Now().UTC()
	if m.mayResync(m.Stopped, m.ResyncedAt) {
		m.session.Notice("%s is resynced, because %s", m.Path, m.Stopped)
		m.restart()
		m.ResyncedAt, m.Resyncing = now, true
		for _, t := range m.Tables {
			t.ResyncedAt = now
		}
	}
	for _, t := range m.tablesDueResync() {
		m.session.Notice("%s is resynced, because %s", t, t.Stopped)
		t.Restart()
		t.ResyncedAt = now
	}
	if m.PerMessage && m.From != 0 {
		m.Join(m.From) // Its tables wait for no copy.
	}
}

// CopiesNewTables is false for a script that takes the changes of whatever table they come from, from the first that the database sends.
func (m *Member[T]) CopiesNewTables() bool {
	return !m.PerMessage && (len(m.Selection.Tables) > 0 || m.hasOneTable() || m.HasEachTable())
}

// fault says why the trigger is not served, if it is not.
func (m *Member[T]) fault() *diagnostic.Diagnostic {
	switch {
	case m.Broken:
		return diagnostic.TriggerError.New("the trigger's script has errors").WithFix("`millrace pipeline check` lists them")
	case m.Stopped != "":
		return m.needsResync(m.Stopped, m.ResyncedAt, diagnostic.Resync.On(m.Path))
	}
	for _, t := range m.Tables {
		if m.hasOneTable() && t.Stopped != "" {
			return m.needsResync(t.Stopped, t.ResyncedAt, diagnostic.Resync.On(m.Path))
		}
	}
	return m.Fault
}

func (m *Member[T]) tableFault(t *Followed[T]) *diagnostic.Diagnostic {
	resync := diagnostic.Resync.On(m.Path)
	if !m.hasOneTable() {
		resync = resync.With("--table", t.String())
	}
	switch {
	case t.Gone:
		return diagnostic.NeedsResync.Errorf("%s has been dropped or renamed, or is not published, and its lake table keeps the rows that it had", t).
			WithFixf("run %s to stop listing it", resync)
	case t.Fault == nil && t.Stopped != "":
		return m.needsResync(t.Stopped, t.ResyncedAt, resync)
	}
	if m.Mirror != nil && t.everCopied {
		return cmp.Or(t.Fault, m.Fault)
	}
	return t.Fault
}

func (m *Member[T]) needsResync(cause string, last time.Time, resync diagnostic.Action) *diagnostic.Diagnostic {
	fault := NeedsResync(cause, resync)
	if m.Resync == resyncAuto && !last.IsZero() {
		fault.Fix += "; resync: auto does so at " + last.Add(autoResyncEvery).Format(time.RFC3339) + ", an hour after the last"
	}
	return fault
}

// NeedsResync is the fault of a trigger or a table that lacks changes.
func NeedsResync(cause string, resync diagnostic.Action) *diagnostic.Diagnostic {
	return diagnostic.NeedsResync.New(cause+", so changes are missing").WithFixf("run %s, which copies the table again", resync)
}
