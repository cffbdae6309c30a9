package outage

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/storage"
)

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
