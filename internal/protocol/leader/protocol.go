// Package leader is how workers and API servers reach the dispatcher that leads
// a workspace. Only the leader writes the log, so that one append can hold a
// report and the decisions that follow from it.
package leader

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// CallSubject is where the leader takes calls.
func CallSubject(workspace string) string { return streams.Subject(workspace, "leader") }

// StopSubject is where the leader announces attempts to cancel.
func StopSubject(workspace string) string { return streams.Subject(workspace, "stop") }

// Call is a request to the leader. One field is set; with none it asks for the Overview.
type Call struct {
	Event       *events.Event `json:"event,omitempty"`
	Heartbeat   *Heartbeat    `json:"heartbeat,omitempty"`
	Watch       *Watch        `json:"watch,omitempty"`
	CursorOf    string        `json:"cursor_of,omitempty"`
	FirstPathOf string        `json:"first_path_of,omitempty"`
	PreviewOf   *events.Plan  `json:"preview_of,omitempty"`
	StatusOf    []string      `json:"standings_of,omitempty"`
	Find        *Find         `json:"find,omitempty"`
	Triggers    bool          `json:"triggers,omitempty"`
	Fleet       bool          `json:"fleet,omitempty"`
	Objects     *ObjectsQuery `json:"objects,omitempty"`
	// Lakes has each catalog compared with the log first.
	Lakes bool `json:"lakes,omitempty"`
}

// LocalWorker is the name of the worker in a local command.
const LocalWorker = "local"

// HeartbeatEvery is how often a worker sends a Heartbeat.
const HeartbeatEvery = 2 * time.Second

// Heartbeat says that a worker is alive, and what it is doing.
type Heartbeat struct {
	Worker       string         `json:"worker"`
	Tags         []string       `json:"tags"`
	Installation Installation   `json:"installation"`
	Running      []jobs.Attempt `json:"running,omitempty"`
	Slots        int            `json:"slots"`
	Draining     bool           `json:"draining,omitempty"`
	Leaving      bool           `json:"leaving,omitempty"`
}

// Watch waits, for at most Wait, until a request or a script's run has ended or, with neither,
// until the log has passed the position After. Then it brings history up to date.
type Watch struct {
	Request string        `json:"request,omitempty"`
	Script  string        `json:"script,omitempty"`
	Run     string        `json:"run,omitempty"`
	After   uint64        `json:"after,omitempty"`
	Wait    time.Duration `json:"wait,omitempty"`
}

// Reply answers a Call.
type Reply struct {
	// Refusal is set if the call was understood and turned down.
	Refusal *diagnostic.Diagnostic `json:"refusal,omitempty"`
	// Unavailable is set if the call should be made again.
	Unavailable string `json:"unavailable,omitempty"`

	// Assignment answers a Started event.
	Assignment *events.Assignment `json:"assignment,omitempty"`
	// Stop answers a Heartbeat with the attempts that should stop.
	Stop      []jobs.Attempt         `json:"unwanted,omitempty"`
	Cursor    json.RawMessage        `json:"cursor,omitempty"`
	FirstPath string                 `json:"first_path,omitempty"`
	Preview   status.Preview         `json:"preview,omitzero"`
	Nodes     map[string]status.Node `json:"standings,omitempty"`
	Overview  *Overview              `json:"overview,omitempty"`
	Runs      []jobs.Run             `json:"runs,omitempty"`
	Triggers  *Triggers              `json:"triggers,omitempty"`
	Lakes     map[string]status.Lake `json:"lakes,omitempty"`
	Fleet     *Fleet                 `json:"fleet,omitempty"`
	Objects   *ObjectsPage           `json:"objects,omitempty"`
}

// Overview is the leader's state in brief.
type Overview struct {
	Deployment string `json:"deployment"`
	// Previous is the deployment that a rollback would return to.
	Previous string         `json:"earlier,omitempty"`
	Position uint64         `json:"position"`
	Backlog  status.Backlog `json:"backlog"`
	// ManualWrites holds the start of each write made outside a script that has not finished.
	ManualWrites map[string]time.Time `json:"writing,omitempty"`
	// OldestWork is the start of the oldest run or manual write that is under way.
	OldestWork time.Time `json:"oldest_work,omitzero"`
	// Open answers a Watch, and says that the request or the run has not ended.
	Open bool `json:"open,omitempty"`
	// Unserved are the tags in use that no live worker serves.
	Unserved []string `json:"unserved,omitempty"`
}

// Refuse turns a call down.
func Refuse(err error) Reply { return Reply{Refusal: diagnostic.From(err, diagnostic.Refused)} }

// Err is the reply's refusal, or nil. It matches its own code, and diagnostic.Refused.
func (r Reply) Err() error {
	if r.Refusal == nil {
		return nil
	}
	return r.Refusal.WithCause(diagnostic.Refused)
}

// IsRefusal reports whether the leader turned a call down.
func IsRefusal(err error) bool { return errors.Is(err, diagnostic.Refused) }

// Find chooses runs by one of its fields.
type Find struct {
	// Run is a whole id.
	Run     string `json:"run,omitempty"`
	Request string `json:"request,omitempty"`
	// RunningOf is the path of a script.
	RunningOf string `json:"running_of,omitempty"`
}

// Fleet is who serves which tag, and how much each tag has to do.
type Fleet struct {
	Workers []Worker `json:"workers"`
	Tags    []Tag    `json:"tags"`
}

// Worker is one that the leader has heard from lately.
type Worker struct {
	Name    string   `json:"name"`
	Tags    []string `json:"tags"`
	Slots   int      `json:"slots"`
	Running int      `json:"running"`
	// State is ready, draining or refused. Reason says why it was refused.
	State  string    `json:"state"`
	Reason string    `json:"reason,omitempty"`
	SeenAt time.Time `json:"seen_at"`
}

// The states of a worker.
const (
	Ready    = "ready"
	Draining = "draining"
	Refused  = "refused"
)

// Tag counts a tag's runs, and the workers that are ready for them.
type Tag struct {
	Name string `json:"tag"`
	status.Load
	Workers int `json:"workers"`
	Slots   int `json:"slots"`
}
