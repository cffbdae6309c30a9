// Package postgres is the CDC adapter that reads Postgres tables from a logical replication slot.
package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// Adapter implements cdc.Adapter.
type Adapter struct{}

// SlotName implements cdc.Slots.
func (Adapter) SlotName(file triggers.Spec) (resource, slot string) {
	t, _ := Parse(file)
	return t.Resource, t.Slot
}

// Host implements cdc.Adapter.
func (Adapter) Host(resource triggers.Spec) (string, error) {
	config, err := configure(resource)
	if err != nil {
		return "", err
	}
	return config.Host, nil
}

// Open implements cdc.Adapter.
func (Adapter) Open(subscribers []cdc.Subscriber, resource triggers.Spec) (_ triggers.Source, err error) {
	s := &source{watchEvery: watchEvery}
	for _, one := range subscribers {
		t, err := Parse(one.File)
		if err != nil {
			return nil, err
		}
		s.slot, s.subscribers = t.Slot, append(s.subscribers, newSubscriber(one, t))
	}
	s.config, err = configure(resource)
	return s, err
}

// FormatLSN implements cdc.Adapter.
func (Adapter) FormatLSN(lsn uint64) string { return pglogrepl.LSN(lsn).String() }

// Retention implements cdc.Slots.
func (Adapter) Retention() string { return "Postgres keeps WAL" }

// WhileStopped implements cdc.Slots.
func (Adapter) WhileStopped(slot string) *diagnostic.Diagnostic {
	return diagnostic.TriggerError.Errorf("Postgres keeps its log for the slot %s until that is read again, which can fill its disk", slot).
		WithFixf("if nothing will read it, remove its triggers and run %s, or run SELECT pg_drop_replication_slot('%s')", diagnostic.DropSlot.On(slot), slot)
}

// Slot implements cdc.Slots.
func (Adapter) Slot(name string, progress triggers.Progress) (cdc.Slot, bool) {
	s, err := readState(progress)
	var stored struct{ Format int }
	_ = json.Unmarshal(progress.State, &stored) // readState has given the error.
	slot := cdc.Slot{Name: name, System: s.System, Position: uint64(s.Position), FirstFormat: stored.Format == 1}
	slot.Triggers = slices.Concat(slices.Sorted(maps.Keys(s.Members)), cdc.Joined(progress))
	return slot, err == nil && (s.Made || s.Position != 0)
}

// Position implements cdc.Adapter.
func (a Adapter) Position(progress triggers.Progress) uint64 {
	slot, _ := a.Slot("", progress)
	return slot.Position
}

// Measure implements cdc.Slots.
func (Adapter) Measure(ctx context.Context, s cdc.Slot, resource triggers.Spec) (status triggers.Status, err error) {
	err = withSlot(ctx, s, resource, func(_ *catalog, now server) error {
		status = now.status(pglogrepl.LSN(s.Position))
		return nil
	})
	return status, err
}

// Drop implements cdc.Slots.
func (Adapter) Drop(ctx context.Context, s cdc.Slot, resource triggers.Spec) error {
	return withSlot(ctx, s, resource, func(c *catalog, now server) error {
		const fix = "if it has another reader now, pass --forget, which leaves the slot and stops listing it"
		switch position := pglogrepl.LSN(s.Position); {
		case now.Slot.Reader != 0:
			return diagnostic.SlotInUse.Errorf("the slot %s is in use by the server's process %d", s.Name, now.Slot.Reader).WithFix(fix)
		case position != 0 && now.Slot.Confirmed > position:
			return diagnostic.SlotInUse.Errorf("the slot %s is in use: something else has read it from %s to %s", s.Name, position, now.Slot.Confirmed).WithFix(fix)
		}
		_, err := c.conn.Exec(ctx, "SELECT pg_drop_replication_slot($1)", s.Name)
		return err
	})
}

// connectTo opens an ordinary connection to a resource's database.
func connectTo(ctx context.Context, resource triggers.Spec) (*pgx.Conn, error) {
	config, err := configure(resource)
	if err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, explain(err)
	}
	return conn, nil
}

// withSlot calls do if the resource leads to the server that has the slot.
func withSlot(ctx context.Context, s cdc.Slot, resource triggers.Spec, do func(*catalog, server) error) error {
	conn, err := connectTo(ctx, resource)
	if err != nil {
		return err
	}
	defer disconnect(conn)
	c := &catalog{conn: conn}
	var system int64
	if _, err := c.query(ctx, &system, "SELECT system_identifier FROM pg_control_system()"); err != nil {
		return err
	}
	switch now, err := c.server(ctx, s.Name); {
	case err != nil:
		return err
	case strconv.FormatUint(uint64(system), 10) != s.System:
		return cdc.ErrOtherCluster
	case now.Slot == nil && now.Standby:
		return errors.New("the resource leads to a standby that lacks the slot, and its primary may still have it")
	case now.Slot == nil:
		return cdc.ErrSlotGone
	default:
		return do(c, now)
	}
}

// status measures how far the server is ahead of a position, and of the slot.
func (now server) status(position pglogrepl.LSN) (status triggers.Status) {
	if position != 0 {
		status.Position, status.LagBytes = position.String(), new(max(0, int64(now.End-position)))
	}
	if slot := now.Slot; slot != nil && slot.Restart != 0 {
		status.RetainedBytes = new(max(0, int64(now.End-slot.Restart)))
	}
	return status
}

// ResourceField is the key of the trigger file that names the resource.
const ResourceField = "postgres_resource_path"

// longestName is the number of bytes after which Postgres cuts a name short.
const longestName = 63

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

// Trigger is a postgres trigger file.
type Trigger struct {
	Resource    string `json:"postgres_resource_path"`
	Publication string `json:"publication_name"`
	Slot        string `json:"replication_slot_name"`
	// The selected tables are added to the publication, which is made if it is missing. No Tables means all that it has.
	cdc.Selection
}

// Parse checks a trigger file.
func Parse(file triggers.Spec) (t Trigger, err error) {
	if err := triggers.DecodeFile(file, &t); err != nil {
		return t, err
	}
	var problems triggers.Problems
	problems.Require(ResourceField, "f/shop/db", t.Resource)
	if t.Publication == "" || len(t.Publication) > longestName {
		problems.Add("publication_name", "publication_name must be a name of 1 to 63 bytes", "write publication_name: millrace")
	}
	if !slotName.MatchString(t.Slot) {
		problems.Add("replication_slot_name", "replication_slot_name must be 1 to 63 lower-case letters, digits and underscores", "write replication_slot_name: millrace")
	}
	t.Validate(&problems)
	return t, problems.Err()
}

// subscriber is a trigger with its file read.
type subscriber struct {
	cdc.Trigger
	// only holds the entries of tables that had ONLY before them.
	only []string
}

func newSubscriber(one cdc.Subscriber, file Trigger) subscriber {
	s := subscriber{Trigger: cdc.Trigger{Subscriber: one, Selection: file.Selection, DefaultSchema: defaultSchema, Publication: file.Publication}}
	s.Tables = slices.Clone(s.Tables)
	for i, entry := range s.Tables {
		if name, isOnly := strings.CutPrefix(entry, "ONLY "); isOnly {
			s.Tables[i], s.only = name, append(s.only, name)
		}
	}
	return s
}

// wantsOnly reports whether the trigger asks for a table's own rows, without those of the tables that inherit from it.
func (s subscriber) wantsOnly(table *relation) bool {
	s.Tables = s.only
	return len(s.only) > 0 && s.Selects(table.Schema, table.Name)
}
