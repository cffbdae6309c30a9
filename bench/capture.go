package main

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	_ "modernc.org/sqlite"

	"github.com/millrace/millrace/internal/testenv"
)

const (
	backlogRows     = 1_000_000
	transactionRows = 1_000
	// smallTransaction is a little more than one run takes of ordinary batches.
	smallTransaction = 500_000
	mirrorPoll       = 25 * time.Millisecond
	memoryPoll       = 100 * time.Millisecond
	mirrorTimeout    = 15 * time.Minute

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

// written counts the rows that the lake's table has ever taken, and is -1 while there is no table.
func (m mirror) written(ctx context.Context) (rows int) {
	catalog, err := sql.Open("sqlite", "file:"+filepath.Join(m.dir, ".millrace", "lake", "main.sqlite")+"?mode=ro")
	if err != nil {
		return -1
	}
	defer catalog.Close()
	if catalog.QueryRowContext(ctx, "SELECT (SELECT coalesce(sum(record_count), 0) FROM ducklake_data_file) FROM ducklake_table").Scan(&rows) != nil {
		return -1
	}
	return rows
}

// follow runs Millrace from a cold start until the table has taken so many rows, and checks it against the source.
func (m mirror) follow(ctx context.Context, rows int, pause time.Duration, watch func(pid int) error) (time.Duration, error) {
	var output bytes.Buffer
	dev := exec.Command(m.program, "-C", m.dir, "--local", "pipeline", "dev", "--port", "0")
	dev.Stdout, dev.Stderr = &output, &output
	began, err := time.Now(), dev.Start()
	if err != nil {
		return 0, err
	}
	for ; err == nil && m.written(ctx) < rows; time.Sleep(pause) {
		if err = watch(dev.Process.Pid); time.Since(began) > mirrorTimeout {
			err = errors.New("the lake did not catch up")
		}
	}
	took := time.Since(began)
	if err := errors.Join(err, dev.Process.Signal(os.Interrupt), dev.Wait()); err != nil {
		return 0, fmt.Errorf("%w\n%s", err, &output)
	}
	var want string
	got, _, err := m.millrace("query", "--csv", ordersTotal)
	if err = errors.Join(err, m.source.QueryRow(ctx, ordersTotal).Scan(&want)); err == nil && got != "total\n"+want {
		err = fmt.Errorf("the lake's table sums to %q, but the source's to %q", got, want)
	}
	return took, err
}

// drain reads the same backlog from two slots: into the lake, and with pg_recvlogical.
func drain(ctx context.Context, w workspace) (comparison, error) {
	m, err := newMirror(ctx, w)
	if err != nil {
		return comparison{}, err
	}
	unwatched := func(int) error { return nil }
	return comparison{name: "1,000,000 Postgres inserts into a key= table", baseline: "pg_recvlogical", limit: 4, round: func(int) (ours, theirs time.Duration, err error) {
		if err := m.reset(ctx); err != nil {
			return 0, 0, err
		}
		if _, err := m.follow(ctx, 0, mirrorPoll, unwatched); err != nil {
			return 0, 0, err
		}
		backlog := []string{"SELECT pg_create_logical_replication_slot('bare', 'pgoutput')"}
		for first := 1; first <= backlogRows; first += transactionRows {
			backlog = append(backlog, fmt.Sprintf(insertOrders, first, first+transactionRows-1))
		}
		if err := m.exec(ctx, backlog...); err != nil {
			return 0, 0, err
		}
		if theirs, err = m.receiveBare(ctx); err != nil {
			return 0, 0, err
		}
		ours, err = m.follow(ctx, backlogRows, mirrorPoll, unwatched)
		return ours, theirs, err
	}}, nil
}

// receiveBare throws the changes away, which is the least that a reader can do.
func (m mirror) receiveBare(ctx context.Context) (time.Duration, error) {
	var end string
	program, err := testenv.PostgresProgram("pg_recvlogical")
	if err = errors.Join(err, m.source.QueryRow(ctx, "SELECT pg_current_wal_lsn()::text").Scan(&end)); err != nil {
		return 0, err
	}
	_, took, err := timed(exec.Command(program, "--dbname", m.url, "--slot", "bare", "--start", "--no-loop", "--endpos", end,
		"--option", "proto_version=1", "--option", "publication_names=lake", "--fsync-interval", "0", "--file", os.DevNull))
	if err != nil {
		return 0, err
	}
	var unread int64
	err = m.source.QueryRow(ctx, "SELECT $1::pg_lsn - confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = 'bare'", end).Scan(&unread)
	if err == nil && unread > transactionRows {
		err = fmt.Errorf("pg_recvlogical left %d bytes of the log unread", unread)
	}
	return took, err
}

// captureMemory copies some rows, updates them all in one transaction and inserts as many in another; and again with ten times the rows.
func captureMemory(ctx context.Context, w workspace, table io.Writer) error {
	m, err := newMirror(ctx, w)
	if err != nil {
		return err
	}
	var peaks [3][2]int
	for size, rows := range []int{smallTransaction, 10 * smallTransaction} {
		if err := m.reset(ctx); err != nil {
			return err
		}
		for step, change := range []string{fmt.Sprintf(insertOrders, 1, rows), "UPDATE orders SET amount = amount + 1", fmt.Sprintf(insertOrders, rows+1, 2*rows)} {
			if err := m.exec(ctx, change); err != nil {
				return err
			}
			if _, err := m.follow(ctx, rows*(step+1), memoryPoll, func(pid int) error {
				now, err := residentMiB(pid)
				peaks[step][size] = max(peaks[step][size], now)
				return err
			}); err != nil {
				return err
			}
		}
	}
	// The limits are on the growth of memory when the rows grow tenfold. DuckLake holds the number of each row that an update replaces.
	for step, work := range []struct {
		name  string
		limit float64
	}{{"a first copy", 2}, {"one update", 2}, {"one insert", 1.5}} {
		ratio := float64(peaks[step][1]) / float64(peaks[step][0])
		fmt.Fprintf(table, "peak memory for %s of %d rows\t%d MiB\ta tenth of the rows\t%d MiB\t%.2f\tat most %.1f\n",
			work.name, 10*smallTransaction, peaks[step][1], peaks[step][0], ratio, work.limit)
		if ratio > work.limit {
			err = errors.Join(err, fmt.Errorf("memory grows with the rows of %s", work.name))
		}
	}
	return err
}

// residentMiB adds the memory of a process to that of its largest child. Spare engines come and go whatever the load.
func residentMiB(root int) (int, error) {
	list, _, err := timed(exec.Command("ps", "-A", "-o", "pid=,ppid=,rss="))
	own, engine := 0, 0
	for line := range strings.Lines(list) {
		var pid, parent, kibibytes int
		if _, err := fmt.Sscan(line, &pid, &parent, &kibibytes); err != nil {
			return 0, err
		}
		if pid == root {
			own = kibibytes
		} else if parent == root {
			engine = max(engine, kibibytes)
		}
	}
	return (own + engine) >> 10, err
}
