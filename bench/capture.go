package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"

	"github.com/jackc/pgx/v5"
	_ "modernc.org/sqlite"

	"github.com/millrace/millrace/internal/testenv"
)

const (
	backlogRows     = 1_000_000
	transactionRows = 1_000
	// smallTransaction is a little more than one run takes of ordinary batches.
	smallTransaction = 500_000

	insertOrders = `INSERT INTO orders SELECT n, n %% 50000, (ARRAY['placed', 'paid', 'shipped'])[1 + n %% 3], n %% 100000 / 100.0,
		timestamptz '2026-01-01' + n * interval '1 second' FROM generate_series(%d, %d) n`
	ordersTotal = "SELECT concat_ws(' ', count(*), sum(id), sum(amount)) AS total FROM orders"
)

// mirror is a Postgres table, and a workspace that keeps it in the lake by key.
type mirror struct {
	workspace
	url    string
	source *pgx.Conn
}

func newMirror(ctx context.Context, w workspace) (mirror, error) {
	cluster, err := testenv.NewCluster()
	if err != nil {
		return mirror{}, err
	}
	m := mirror{workspace: w, url: cluster.URL}
	if m.source, err = pgx.Connect(ctx, m.url); err != nil {
		return m, err
	}
	return m, m.exec(ctx, "ALTER SYSTEM SET autovacuum = off", "ALTER SYSTEM SET max_wal_size = '8GB'", "SELECT pg_reload_conf()")
}

func (m mirror) exec(ctx context.Context, transactions ...string) error {
	for _, transaction := range transactions {
		if _, err := m.source.Exec(ctx, transaction); err != nil {
			return fmt.Errorf("%s: %w", transaction, err)
		}
	}
	return nil
}

// reset leaves an empty table, no slot, and a workspace that has never run.
func (m mirror) reset(ctx context.Context) error {
	address, err := url.Parse(m.url)
	if err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(m.dir),
		m.exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots", "DROP TABLE IF EXISTS orders",
			"CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status text, amount numeric(12,2), placed_at timestamptz)", "CHECKPOINT"),
		m.write("db.resource.yaml", fmt.Sprintf("resource_type: postgresql\nvalue: {host: 127.0.0.1, port: %s, dbname: postgres, sslmode: disable}\n", address.Port())),
		m.write("orders.postgres_trigger.yaml",
			"script_path: f/chain/orders\npostgres_resource_path: f/chain/db\npublication_name: lake\nreplication_slot_name: lake\ntables: [orders]\n"),
		m.write("orders.sql", "-- pipeline\n-- on postgres\n-- materialize ducklake://main/orders key=id\nSELECT * FROM trigger_events\n"))
}

// cdcBacklog reads the same backlog from two slots: into the lake, and with pg_recvlogical.
func cdcBacklog(ctx context.Context, w workspace) (comparison, error) {
	m, err := newMirror(ctx, w)
	return comparison{name: "1 million Postgres inserts, into a key= table", before: func(int) error { return m.fillBacklog(ctx) }, contenders: []*contender{
		{name: "Millrace", work: func(t *trial) (string, error) {
			return "all were read", errors.Join(m.catchUp(ctx, t, backlogRows), m.checkMirror(ctx))
		}},
		{name: "pg_recvlogical", maxSlowdown: 2, work: func(t *trial) (string, error) { return "all were read", m.receiveBare(ctx, t) }},
	}}, err
}

// fillBacklog leaves the same inserts in Millrace's slot and in one named bare.
func (m mirror) fillBacklog(ctx context.Context) error {
	if err := errors.Join(m.reset(ctx), m.catchUp(ctx, new(trial), 0)); err != nil {
		return err
	}
	backlog := []string{"SELECT pg_create_logical_replication_slot('bare', 'pgoutput')"}
	for first := 1; first <= backlogRows; first += transactionRows {
		backlog = append(backlog, fmt.Sprintf(insertOrders, first, first+transactionRows-1))
	}
	return m.exec(ctx, backlog...)
}

func (m mirror) checkMirror(ctx context.Context) error {
	var want string
	got, err := m.value(ordersTotal)
	if err = errors.Join(err, m.source.QueryRow(ctx, ordersTotal).Scan(&want)); err == nil && got != want {
		err = fmt.Errorf("the lake's table sums to %q, but the source's to %q", got, want)
	}
	return err
}

// receiveBare throws the changes away, which is the least that a reader can do.
func (m mirror) receiveBare(ctx context.Context, t *trial) error {
	var end string
	program, err := testenv.PostgresProgram("pg_recvlogical")
	if err = errors.Join(err, m.source.QueryRow(ctx, "SELECT pg_current_wal_lsn()::text").Scan(&end)); err != nil {
		return err
	}
	_, err = t.run(exec.Command(program, "--dbname", m.url, "--slot", "bare", "--start", "--no-loop", "--endpos", end,
		"--option", "proto_version=1", "--option", "publication_names=lake", "--fsync-interval", "0", "--file", os.DevNull))
	if err != nil {
		return err
	}
	var unread int64
	err = m.source.QueryRow(ctx, "SELECT $1::pg_lsn - confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = 'bare'", end).Scan(&unread)
	if err == nil && unread > transactionRows {
		err = fmt.Errorf("pg_recvlogical left %d bytes of the log unread", unread)
	}
	return err
}

// captureMemory copies some rows, updates them all in one transaction and inserts as many in another; and again with ten times the rows.
func captureMemory(ctx context.Context, w workspace, table io.Writer) error {
	m, err := newMirror(ctx, w)
	if err != nil {
		return err
	}
	return measureGrowth(w, table, "rows in Postgres, with 256 MiB for the engine", smallTransaction, func(w workspace, rows int) (costs []cost, err error) {
		m.workspace = w
		if err := errors.Join(m.reset(ctx), m.writeAt("millrace.yaml", smallEngine)); err != nil {
			return nil, err
		}
		for step, change := range [][2]string{
			{"a first copy", fmt.Sprintf(insertOrders, 1, rows)},
			{"one transaction that updates them all", "UPDATE orders SET amount = amount + 1"},
			{"one transaction of inserts", fmt.Sprintf(insertOrders, rows+1, 2*rows)},
		} {
			t := &trial{watched: true}
			if err := errors.Join(m.exec(ctx, change[1]), m.catchUp(ctx, t, rows*(step+1)), m.checkMirror(ctx)); err != nil {
				return nil, err
			}
			costs = append(costs, timeCost(change[0], t.took, linear), memoryCost(t))
		}
		return costs, nil
	})
}
