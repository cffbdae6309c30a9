package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// Why a slot was not found.
var (
	ErrSlotGone     = errors.New("the slot does not exist")
	ErrOtherCluster = errors.New("the resource no longer leads to the cluster that has the slot")
)

// Slot is a replication slot as a source's progress has it. It can be measured and dropped while no Source runs.
type Slot struct {
	Name string
	// System is the id of its cluster.
	System string
	// Position is 0 until the first copy has ended.
	Position pglogrepl.LSN
	// Triggers are those that have read it.
	Triggers []string
	// FirstFormat is set for progress of format 1, under which a slot was dropped by hand and no record was kept of that.
	FirstFormat bool
}

// SlotOf reports false if the source has neither made a slot nor read one.
func SlotOf(name string, progress triggers.Progress) (Slot, bool) {
	s, err := readState(progress)
	var stored struct{ Format int }
	_ = json.Unmarshal(progress.State, &stored) // readState has given the error.
	slot := Slot{Name: name, System: s.System, Position: s.Position, Triggers: slices.Sorted(maps.Keys(s.Members)), FirstFormat: stored.Format == 1}
	return slot, err == nil && (s.Made || s.Position != 0)
}

// HostOf gives the name of a resource's server.
func HostOf(resource triggers.Spec) (string, error) {
	config, err := configure(resource)
	if err != nil {
		return "", err
	}
	return config.Host, nil
}

// Measure gives the position, the lag and the retained WAL.
func (s Slot) Measure(ctx context.Context, resource triggers.Spec) (status triggers.Status, err error) {
	err = s.visit(ctx, resource, func(_ *catalog, now server) error {
		status = now.status(s.Position)
		return nil
	})
	return status, err
}

// Drop refuses a slot that something reads, or has read beyond the position.
func (s Slot) Drop(ctx context.Context, resource triggers.Spec) error {
	return s.visit(ctx, resource, func(c *catalog, now server) error {
		const fix = "if it has another reader now, pass --forget, which leaves the slot and stops listing it"
		switch {
		case now.Slot.Reader != 0:
			return diagnostic.SlotInUse.Errorf("the slot %s is in use by the server's process %d", s.Name, now.Slot.Reader).WithFix(fix)
		case s.Position != 0 && now.Slot.Confirmed > s.Position:
			return diagnostic.SlotInUse.Errorf("the slot %s is in use: something else has read it from %s to %s", s.Name, s.Position, now.Slot.Confirmed).WithFix(fix)
		}
		_, err := c.conn.Exec(ctx, "SELECT pg_drop_replication_slot($1)", s.Name)
		return err
	})
}

func (s Slot) visit(ctx context.Context, resource triggers.Spec, do func(*catalog, server) error) error {
	config, err := configure(resource)
	if err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return explain(err)
	}
	defer hangUp(conn)
	c := &catalog{conn: conn}
	var system int64
	if _, err := c.ask(ctx, &system, "SELECT system_identifier FROM pg_control_system()"); err != nil {
		return err
	}
	switch now, err := c.server(ctx, s.Name); {
	case err != nil:
		return err
	case strconv.FormatUint(uint64(system), 10) != s.System:
		return ErrOtherCluster
	case now.Slot == nil && now.Standby:
		return errors.New("the resource leads to a standby that lacks the slot, and its primary may still have it")
	case now.Slot == nil:
		return ErrSlotGone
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
