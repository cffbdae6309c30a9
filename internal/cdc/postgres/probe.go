package postgres

import (
	"context"
	"errors"
	"fmt"
)

// probeSeconds bounds how long the stream waits for a query of a table's rows.
const probeSeconds = 20

// shortLockTimeout comes before statements that must not keep the stream waiting for a lock.
const shortLockTimeout = "SET LOCAL lock_timeout = '200ms'; "

// errLocked says that a table cannot be read just now, as during a VACUUM FULL.
var errLocked = errors.New("the table is locked")

// probe runs a query of a table's rows, and never holds the stream up for long. It is not sure if it ran out of time or may not read them.
func (s *session) probe(ctx context.Context, into any, query string) (sure bool, err error) {
	err = s.catalog.exec(ctx, into, fmt.Sprintf("%sSET LOCAL statement_timeout = '%ds'; %s", shortLockTimeout, probeSeconds, query))
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case hasCode(err, lockNotAvailable) || wasAltered(err):
		return false, errLocked
	case hasCode(err, queryCanceled) || hasCode(err, insufficientPrivilege):
		return false, nil
	}
	return err == nil, err
}

func (s *session) hasRow(ctx context.Context, l leaf, condition string) (found, sure bool, err error) {
	sure, err = s.probe(ctx, &found, fmt.Sprintf("SELECT to_json(EXISTS (SELECT FROM ONLY %s WHERE %s))", l.Name, condition))
	return found, sure, err
}

func (s *session) olderThanHorizon() string {
	return fmt.Sprintf("age(xmin) > age('%d'::xid)", uint32(s.state.Horizon)) //nolint:gosec // A row has an id without its epoch.
}

func notNewerThan(xid string) string { return fmt.Sprintf("age(xmin) >= age('%s'::xid)", xid) }
