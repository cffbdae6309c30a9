// Package outage tells a worker whether a store was unreachable while an attempt ran.
// It asks the stores themselves, because an error's wording proves nothing.
package outage

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/storage"
)

const (
	probeEvery = 500 * time.Millisecond
	// probeTimeout is how long a store may be silent before it counts as unreachable.
	probeTimeout = 5 * time.Second
)

// Probe fails if its store is unreachable, or has been since the last call. An error that the store itself sends, such as a denied login, does not count.
type Probe func(context.Context) error

// Store is probed for as long as an attempt depends on it.
type Store struct {
	name  string
	probe Probe
	// probing keeps probes from overlapping.
	probing sync.Mutex

	mu    sync.Mutex
	users int
	stop  context.CancelFunc
	// fault is the last failed probe's, and faults counts them.
	fault  error
	faults int
}

// NewStore probes nothing yet.
func NewStore(name string, probe Probe) *Store { return &Store{name: name, probe: probe} }

func (s *Store) isReachable() bool {
	s.probing.Lock()
	defer s.probing.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	err := s.probe(ctx)
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fault, s.faults = fmt.Errorf("%s was unreachable: %w", s.name, err), s.faults+1
	}
	return err == nil
}

func (s *Store) use() (faults int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users++; s.users == 1 {
		var ctx context.Context
		ctx, s.stop = context.WithCancel(context.Background())
		go func() {
			for s.isReachable(); smithytime.SleepWithContext(ctx, probeEvery) == nil; {
				s.isReachable()
			}
		}()
	}
	return s.faults
}

// Watch follows the stores of one attempt, each with its count of faults at the start.
type Watch map[*Store]int

// Add watches a store from now until Close. It ignores nil, which stands for a local store.
func (w Watch) Add(s *Store) {
	if _, followed := w[s]; s != nil && !followed {
		w[s] = s.use()
	}
}

// Fault says which store is unreachable, or has been since it was added. It is nil if none.
func (w Watch) Fault() error {
	for s, before := range w {
		s.isReachable()
		s.mu.Lock()
		fault, faults := s.fault, s.faults
		s.mu.Unlock()
		if faults > before {
			return fault
		}
	}
	return nil
}

// Await returns when each store has answered, ctx has ended, or giveUp is true.
func (w Watch) Await(ctx context.Context, giveUp func() bool) {
	for s := range w {
		for !s.isReachable() {
			if giveUp() || smithytime.SleepWithContext(ctx, probeEvery) != nil {
				return
			}
		}
	}
}

// Close ends the watch.
func (w Watch) Close() {
	for s := range w {
		s.mu.Lock()
		if s.users--; s.users == 0 {
			s.stop()
		}
		s.mu.Unlock()
	}
}

// Stores are the servers of an installation. A folder or a SQLite file has no entry.
type Stores struct {
	Catalogs, DataTables, Storages map[string]*Store
	NATS                           *Store
}

// NewStores connects to nothing yet.
func NewStores(s *settings.Settings, storages *storage.Set, js jetstream.JetStream) Stores {
	all := Stores{Catalogs: map[string]*Store{}, DataTables: map[string]*Store{}, Storages: map[string]*Store{}, NATS: NewStore("NATS", natsProbe(js))}
	for name, lake := range s.Lakes {
		if settings.IsPostgres(lake.Catalog) {
			all.Catalogs[name] = NewStore("the catalog of the lake "+name, postgresProbe(lake.Catalog))
		}
	}
	for name, database := range s.DataTables {
		all.DataTables[name] = NewStore("the database of the data tables "+name, postgresProbe(database.URL))
	}
	for name, config := range s.Storages {
		if config.Path == "" {
			all.Storages[name] = NewStore("the storage "+name, func(ctx context.Context) error { return storages.Probe(ctx, name) })
		}
	}
	return all
}

// natsProbe asks what only a cluster with a leader can answer.
func natsProbe(js jetstream.JetStream) Probe {
	return func(ctx context.Context) error {
		_, err := js.AccountInfo(ctx)
		return err
	}
}

// postgresProbe keeps its connection, whose loss shows even an outage that fell between two probes.
// A pooler's connection outlives the server's, so there the server's start time shows it.
func postgresProbe(url string) Probe {
	var conn *pgconn.PgConn
	var started string
	return func(ctx context.Context) (err error) {
		if conn == nil {
			if conn, err = pgclient.Connect(ctx, url); pgclient.IsRefusal(err) {
				return nil
			} else if err != nil {
				return err
			}
		}
		before := started
		result := conn.ExecParams(ctx, "SELECT extract(epoch FROM pg_postmaster_start_time())", nil, nil, nil, nil).Read()
		if result.Err != nil {
			if errors.As(result.Err, new(*pgconn.PgError)) && !conn.IsClosed() {
				return nil // The server has answered.
			}
			_ = conn.Close(ctx)
			conn, started = nil, ""
			return result.Err
		}
		if started = string(result.Rows[0][0]); before != "" && before != started {
			return errors.New("the server has restarted")
		}
		return nil
	}
}
