// Package cdc is change data capture (CDC) apart from any one database: the format in which changes
// are stored, and the contract of an Adapter, which reads them. Each adapter is a subpackage.
package cdc

import (
	"context"
	"errors"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// Adapter is one kind of database. Its source hands off whole transactions only.
type Adapter interface {
	Dialect
	// Host names the server of a resource.
	Host(resource triggers.Spec) (string, error)
	// Open connects to nothing. It is given one subscriber, or all that name the same slot.
	Open(subscribers []Subscriber, resource triggers.Spec) (triggers.Source, error)
	// Position reads from a source's progress how far it has handed off, in the numbers of TableCopy.Position.
	Position(progress triggers.Progress) uint64
	// CopyTable reads a mirror's source table as of one moment, and changes nothing. In the place of its LSN, each row has a version that any write changes.
	CopyTable(ctx context.Context, mirror Subscriber, resource triggers.Spec, store triggers.Store) (TableCopy, error)
	// HasUnread reports whether the database may hold changes of that table that have not been read. It moves no slot.
	HasUnread(ctx context.Context, mirror Subscriber, resource triggers.Spec) (bool, error)
}

// Slots is the rest of an Adapter whose database has slots. Without them, each trigger is a source of its own.
//
// A slot is a reader's named place in the database's log, which the database keeps from there on. All the triggers that
// name a slot are served by one source, which confirms to the database only a position that the event log holds.
type Slots interface {
	// SlotName reads the resource's path and the slot's name from a valid trigger file.
	SlotName(file triggers.Spec) (resource, slot string)
	// Slot reads a source's progress. It reports false if the source has neither made a slot nor read one.
	Slot(name string, progress triggers.Progress) (Slot, bool)
	// RenameTriggers gives a source's state with each trigger under its new name.
	RenameTriggers(state []byte, rename func(old string) string) []byte
	// Measure gives a slot's position, lag and retained log, while no source runs.
	Measure(ctx context.Context, slot Slot, resource triggers.Spec) (triggers.Status, error)
	// Drop refuses a slot that something reads, or has read beyond its position.
	Drop(ctx context.Context, slot Slot, resource triggers.Spec) error
	// Retention says what an unread slot costs, in words such as "Postgres keeps WAL".
	Retention() string
	// WhileStopped is the warning for a trigger of the slot that is paused, disabled or removed.
	WhileStopped(slot string) *diagnostic.Diagnostic
}

// TableCopy is a source table as of one moment.
type TableCopy struct {
	Parts []string
	// Position is after every commit that it holds.
	Position uint64
	// KeepsRemoved says that the stream leaves out deletes or truncates, so that a mirror may have further rows.
	KeepsRemoved bool
}

// Why Measure or Drop did not find a slot.
var (
	ErrSlotGone     = errors.New("the slot does not exist")
	ErrOtherCluster = errors.New("the resource no longer leads to the cluster that has the slot")
)

// Slot is a slot as a source's progress has it.
type Slot struct {
	Name string
	// System is the id of its cluster.
	System string
	// Position is 0 until the first copy has ended.
	Position uint64
	// Triggers are those that have read it.
	Triggers []string
	// FirstFormat is set for progress of format 1, under which a slot was dropped by hand and no record was kept of that.
	FirstFormat bool
}

// Subscriber is one trigger of a source.
type Subscriber struct {
	// Path is the trigger's name, which its batches carry.
	Path string
	// FirstName is the one that it had before any rename.
	FirstName string
	File      triggers.Spec
	Limits    triggers.Limits
	Script
	// Broken is set for a script that has errors, so that Script may be wrong.
	Broken bool
	// Written holds the tables of the same database that Millrace's own scripts write, as [<schema>.]<table>. No pattern takes them.
	Written []string
	// Taken gives the other script that writes each lake table which EachTable may name.
	Taken map[assets.Asset]string
}

// Script says how a trigger's script takes the changes.
type Script struct {
	// PerMessage is set for a script that is called for each change. It gets old rows, but no copy and no truncates.
	PerMessage bool `json:"per_message,omitempty"`
	// OneTable is set for a script that reads the changes as one typed table.
	OneTable bool `json:"one_table,omitempty"`
	// EachTable is the target of a script that writes a lake table for each source table, and so has {table}. OneTable is then unset.
	EachTable assets.Asset `json:"each_table,omitzero"`
	// KeepsHistory is set for SCD type 2.
	KeepsHistory bool `json:"keeps_history,omitempty"`
	// Mirror is set for a script that keeps a table equal to its query of the source's.
	Mirror *Mirror `json:"mirror,omitempty"`
}

// HasEachTable reports whether the script writes a lake table for each source table.
func (s Script) HasEachTable() bool { return s.EachTable.IsForEachTable() }

// Mirror describes the query of a mirror, in the source's column names.
type Mirror struct {
	// Key is empty with EachTable, where each table has its own.
	Key []string
	// Computed holds every name that an expression or the filter mentions.
	Computed []string
	Filtered bool
	// Version changes when the query or its target does, and the table is then copied again.
	Version string
}
