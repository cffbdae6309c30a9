package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/testenv"
)

const (
	roundTrip     = 20 * time.Millisecond
	createBatches = "CREATE TABLE batches AS SELECT n * 90 + i AS id, n AS batch FROM range(100) a(n), range(100) b(i)"
)

// slowLink leads to a server, and delays and counts each round trip.
type slowLink struct {
	url   string
	trips atomic.Int64
}

// newSlowLink gives a link whose URL differs from the server's only in its host.
func newSlowLink(ctx context.Context, server string) (*slowLink, error) {
	address, err := url.Parse(server)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	to := address.Host
	address.Host = listener.Addr().String()
	l := &slowLink{url: address.String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go l.join(client, to)
		}
	}()
	return l, nil
}

// join takes a round trip to begin whenever the client sends after the server has.
func (l *slowLink) join(client net.Conn, to string) {
	defer client.Close()
	server, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	defer server.Close()
	var waiting atomic.Bool
	go func() {
		defer client.Close()
		_, _ = io.Copy(hookedWriter{client, func() { waiting.Store(false) }}, server) // Either end may hang up.
	}()
	_, _ = io.Copy(hookedWriter{server, func() {
		if !waiting.Swap(true) {
			l.trips.Add(1)
			time.Sleep(roundTrip)
		}
	}}, client)
}

type hookedWriter struct {
	to     io.Writer
	before func()
}

func (w hookedWriter) Write(b []byte) (int, error) {
	w.before()
	return w.to.Write(b)
}

// distantLake is a Postgres catalog and a bucket, each behind a slow link.
type distantLake struct {
	catalog, storage *slowLink
	bucket           settings.Storage
	// trips has those of each merge, to the catalog and to the storage.
	trips [2][]int64
}

func newDistantLake(ctx context.Context) (*distantLake, error) {
	database, err := testenv.NewDatabase(ctx)
	if err != nil {
		return nil, err
	}
	bucket, err := testenv.NewCountedBucket(ctx)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, bucket.Proxy.Close)
	l := &distantLake{bucket: bucket.Storage}
	if l.catalog, err = newSlowLink(ctx, database); err != nil {
		return nil, err
	}
	if l.storage, err = newSlowLink(ctx, bucket.Endpoint); err != nil {
		return nil, err
	}
	l.bucket.Endpoint = l.storage.url
	return l, nil
}

// counted notes the round trips that are made during a merge.
func (l *distantLake) counted(merge func() error) error {
	l.catalog.trips.Store(0)
	l.storage.trips.Store(0)
	err := merge()
	l.trips[0], l.trips[1] = append(l.trips[0], l.catalog.trips.Load()), append(l.trips[1], l.storage.trips.Load())
	return err
}

// attach gives a warm DuckDB in this process, with the lake as its database.
func (l *distantLake) attach(ctx context.Context) (*sql.DB, error) {
	files, err := extensions.FromEnvironment(os.Stderr).Ensure(ctx, extensions.DuckLake, extensions.Postgres, extensions.HTTPFS)
	if err != nil {
		return nil, err
	}
	db, err := sql.Open("duckdb", "")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	var script string
	for _, file := range files {
		script += "LOAD " + sqltext.QuoteString(file) + ";"
	}
	folder := l.bucket.URL("lake")
	_, err = db.ExecContext(ctx, fmt.Sprintf("%s %s; ATTACH %s AS lake (DATA_PATH %s, DATA_INLINING_ROW_LIMIT 0); USE lake; CREATE TABLE merged (id BIGINT, batch BIGINT); %s",
		script, catalogs.S3Secret{Name: "lake", Scope: folder, Storage: l.bucket, Key: catalogs.ConfiguredKey(l.bucket)}.CreateSQL(),
		sqltext.QuoteString("ducklake:postgres:"+l.catalog.url), sqltext.QuoteString(folder), createBatches))
	return db, err
}

// distantMerge merges small batches, in warm engines, into lakes whose catalog and files are a round trip away.
func distantMerge(ctx context.Context, w workspace, table io.Writer) error {
	return errors.Join(
		mergeFrom(ctx, w.subfolder("new"), table, "new rows", "SELECT $n * 90 + i AS id, $n AS batch FROM range(100) t(i)"),
		mergeFrom(ctx, w.subfolder("read"), table, "rows of another table", "FROM ducklake.main.batches WHERE batch = $n"))
}

func mergeFrom(ctx context.Context, w workspace, table io.Writer, rows, query string) error {
	const total = "SELECT concat_ws(' ', count(*), sum(id), sum(batch)) AS total FROM merged"
	ours, err := newDistantLake(ctx)
	if err != nil {
		return err
	}
	theirs, err := newDistantLake(ctx)
	if err != nil {
		return err
	}
	db, err := theirs.attach(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	b := ours.bucket
	err = errors.Join(w.write("merged.sql", "-- pipeline\n-- on webhook\n-- materialize ducklake://main/merged key=id\n-- $n (bigint)\n"+query), w.writeAt("millrace.yaml", fmt.Sprintf(
		"storages:\n  default: {bucket: %s, region: %s, endpoint: %q, access_key: %s, secret_key: %s}\nlakes:\n  main: {catalog: %q}\n",
		b.Bucket, b.Region, b.Endpoint, b.AccessKey, b.SecretKey, ours.catalog.url)))
	if err == nil {
		_, err = untimed(w.millrace("query", "--write", createBatches))
	}
	if err != nil {
		return err
	}
	d, err := w.serve()
	if err != nil {
		return err
	}
	err = comparison{name: fmt.Sprintf("A merge of 100 %s, %s from the lake", rows, roundTrip), contenders: []*contender{
		{name: "Millrace", work: func(t *trial) (string, error) {
			var answer struct{ Rows []struct{ Total string } }
			err := ours.counted(func() (err error) {
				t.took, err = runOnce(ctx, d.routes, "merged", t.round)
				return err
			})
			if err == nil {
				_, err = exchange(ctx, http.MethodPost, d.routes+"/query", fmt.Sprintf(`{"sql": %q}`, total), &answer)
			}
			if err != nil {
				return "", err
			}
			return answer.Rows[0].Total, nil
		}},
		{name: "bare DuckDB", maxSlowdown: 1.3, work: func(t *trial) (sum string, err error) {
			err = theirs.counted(func() error {
				began := time.Now()
				batch := strings.NewReplacer("$n", fmt.Sprint(t.round), "ducklake.main.", "").Replace(query)
				_, err := db.ExecContext(ctx, "MERGE INTO merged USING ("+batch+") USING (id) WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT")
				t.took = time.Since(began)
				return err
			})
			return sum, errors.Join(err, db.QueryRowContext(ctx, total).Scan(&sum))
		}},
	}}.run(table)
	for i, l := range []*distantLake{ours, theirs} {
		if len(l.trips[0]) > firstTimedRound {
			fmt.Fprintf(table, "round trips of %s\t%d to the catalog\t%d to the storage\t\t\n",
				[]string{"Millrace, with its leader's", "bare DuckDB"}[i], slices.Min(l.trips[0][firstTimedRound:]), slices.Min(l.trips[1][firstTimedRound:]))
		}
	}
	return errors.Join(err, d.stop(nil))
}
