package instance

import (
	"errors"

	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

// Probe asks an engine to reach a store as a run would, and to change nothing. One field is set.
type Probe struct {
	Lake string
	// Database is a Postgres URL.
	Database string
}

// Probe reaches a store as a run would, and changes nothing.
func (duck *Instance) Probe(what Probe) error {
	if what.Database != "" {
		database, err := duck.URLWithEnvironment(what.Database)
		if err != nil {
			return err
		}
		return duck.probePostgres(database)
	}
	l, err := duck.locateLake(what.Lake)
	if err == nil && l.Location.OnPostgres() {
		err = duck.probePostgres(l.Location.Catalog)
	}
	if err == nil && !l.Location.InFolder() {
		// No table has this folder, so the listing is short.
		err = duck.Exec("FROM glob(" + sqltext.QuoteString(l.DataPath+".probe/*") + ")")
	}
	return err
}

func (duck *Instance) probePostgres(database string) error {
	if err := duck.LoadExtensions(extensions.Postgres); err != nil {
		return err
	}
	if err := duck.Exec("ATTACH " + sqltext.QuoteString(database) + " AS _millrace_probe (TYPE postgres, READ_ONLY)"); err != nil {
		return err
	}
	return errors.Join(duck.Exec("FROM postgres_query('_millrace_probe', 'SELECT 1')"), duck.DiscardOnError(duck.Exec("DETACH _millrace_probe")))
}
