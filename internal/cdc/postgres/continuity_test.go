package postgres_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/cdc/postgres"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// sink ends a connection at its first report of having caught up with a number of records, or of a fault.
type sink struct {
	progress        triggers.Progress
	records, wanted int64
	outcome         chan *diagnostic.Diagnostic
}

func (s *sink) Store(context.Context, io.Reader) (string, error)    { return "part", nil }
func (s *sink) Progress(context.Context) (triggers.Progress, error) { return s.progress, nil }
func (s *sink) AwaitRoom(context.Context) error                     { return nil }

func (s *sink) HandOff(_ context.Context, step triggers.Step, batches ...triggers.Batch) error {
	s.progress = s.progress.After(step, time.Now())
	for _, batch := range batches {
		if s.records += batch.Records; s.records >= s.wanted {
			s.end(nil)
		}
	}
	return nil
}

func (s *sink) Report(status triggers.Status) {
	if fault := status.Faults["items"]; fault != nil {
		s.end(fault)
	}
}

func (s *sink) end(fault *diagnostic.Diagnostic) {
	select {
	case s.outcome <- fault:
	default:
	}
}

func TestAStateWithoutEvidenceIsTakenAsItStandsAndGuardedFromThenOn(t *testing.T) {
	server := testenv.OwnPostgres(t)
	exec := func(sql string) {
		t.Helper()
		conn, err := pgx.Connect(t.Context(), "postgres://postgres@"+server.Address+"/postgres")
		testenv.Check(t, err)
		_, err = conn.Exec(t.Context(), sql)
		testenv.Check(t, errors.Join(err, conn.Close(t.Context())))
	}
	host, port, _ := net.SplitHostPort(server.Address)
	source, err := postgres.Adapter{}.Open([]cdc.Subscriber{{
		File: []byte(`{"postgres_resource_path": "f/db", "publication_name": "lake", "replication_slot_name": "lake", "tables": ["items"]}`),
		Path: "items", Script: cdc.Script{OneTable: true}, Limits: triggers.DefaultLimits(),
	}}, fmt.Appendf(nil, `{"host": %q, "port": %s, "dbname": "postgres"}`, host, port))
	testenv.Check(t, err)
	log := &sink{}
	expect := func(records int64, cause string) {
		t.Helper()
		log.wanted, log.outcome = records, make(chan *diagnostic.Diagnostic, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		ended := make(chan error)
		go func() { ended <- source.Run(ctx, log.progress, log) }()
		select {
		case err := <-ended:
			t.Fatal(err)
		case fault := <-log.outcome:
			cancel()
			if <-ended; log.records != records || (fault != nil) != (cause != "") || fault != nil && !strings.Contains(fault.Message, cause) {
				t.Fatalf("got %d records and %v, want %d and %q", log.records, fault, records, cause)
			}
		}
	}
	toFormat1 := func() {
		var state map[string]json.RawMessage
		testenv.Check(t, json.Unmarshal(log.progress.State, &state))
		state["format"] = json.RawMessage("1")
		delete(state, "evidence")
		log.progress.State, err = json.Marshal(state)
		testenv.Check(t, err)
	}
	const fill = "INSERT INTO filler SELECT generate_series(1, 20000)"

	exec("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1); CREATE TABLE filler (n int)")
	expect(1, "")
	snapshot, err := server.Snapshot()
	testenv.Check(t, err)
	toFormat1()
	exec("INSERT INTO items VALUES (2)")
	expect(2, "")
	testenv.Check(t, server.Restore(snapshot))
	exec(fill)
	expect(2, "before the last copy")

	// With no evidence only the end of the WAL tells, so that must be remembered.
	testenv.Check(t, server.Restore(snapshot))
	toFormat1()
	expect(2, "the server's log ends")
	exec(fill)
	expect(2, "the server's log ends")
}
