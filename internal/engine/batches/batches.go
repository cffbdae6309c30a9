// Package batches turns the batches of a trigger into the DuckDB table trigger_events: a broker's records, a log of
// CDC changes, or the rows that such changes leave in a mirror. It leaves out what the target table has loaded before.
package batches

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/millrace/millrace/pkg/triggers"
)

// Events are the batches that a script reads as trigger_events.
type Events struct {
	// Changes says that the batches hold CDC changes, and not records.
	Changes bool
	Batches []Batch
	// Written, unless it is nil, holds the only source tables whose changes a script with {table} writes, by <schema>.<table>.
	Written map[string]bool
	// Decoded says that some of the records were in a schema registry's format. Value is the type of the column value, if there is one.
	Decoded bool
	Value   *triggers.ValueType

	destination *Destination
}

// SetDestination says which managed table takes the changes that Define reads.
func (e *Events) SetDestination(to *Destination) { e.destination = to }

// Batch is one batch of a trigger.
type Batch struct {
	// Stamp identifies the batch.
	Stamp string
	// Trigger is the first name of the trigger that read it, which no rename changes.
	Trigger string
	// Files are its parts, on this machine.
	Files []string
	// From is the first record that is wanted, and Only says that no other is. A batch with either set comes alone.
	From int64
	Only bool
	// Unlogged says that its source keeps no log, so that its records have no positions.
	Unlogged bool
	// Table, if set, is the only source table whose changes a change log takes from it, as <schema>.<table>.
	Table string

	// positions, once set, gives the ranges of its records. loaded is set if the table may have some of those.
	positions func() ([]triggers.Range, error)
	loaded    func(triggers.Position) bool
}

// Identity names the batch in a receipt.
func (b Batch) Identity() string {
	if b.From > 0 || b.Only {
		return fmt.Sprintf("batch %s from %d %t", b.Stamp, b.From, b.Only)
	}
	return "batch " + b.Stamp
}

// Identities are the names that receipts give the batches.
func (e *Events) Identities() (names []string) {
	for _, b := range e.Batches {
		names = append(names, b.Identity())
	}
	return names
}

// Define makes trigger_events. If that is read only once, it reads from the files only the columns that the query uses.
func (e *Events) Define(ctx context.Context, conn *sql.Conn, readOnce bool) error {
	if e.Changes {
		return e.defineChangeLog(ctx, conn)
	}
	return e.defineRecords(ctx, conn, readOnce)
}

// defineView leaves the casts to the query, so that a value which it does not read cannot fail it.
func defineView(ctx context.Context, conn *sql.Conn, query string) error {
	return exec(ctx, conn, "CREATE OR REPLACE TEMP VIEW trigger_events AS "+query)
}

func exec(ctx context.Context, conn *sql.Conn, statement string) error {
	if _, err := conn.ExecContext(ctx, statement); err != nil {
		return fmt.Errorf("read the trigger's batch: %w", err)
	}
	return nil
}
