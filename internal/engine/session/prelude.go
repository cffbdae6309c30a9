package session

import (
	"context"
	"errors"

	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func (s *session) preludeStatements() (statements []sqltext.Statement) {
	for _, snippet := range s.Prelude {
		statements = append(statements, snippet.Statement())
	}
	return statements
}

// eachOfPrelude places a failure in the library that the statement came from.
func (s *session) eachOfPrelude(do func(sqltext.Statement) error) error {
	for i, statement := range s.preludeStatements() {
		if err := do(statement); err != nil {
			err = s.failureIn(statement, err)
			if failure, placed := errors.AsType[*jobs.Failure](err); placed {
				failure.File = s.Prelude[i].File
			}
			return err
		}
	}
	return nil
}

func (s *session) runPrelude(ctx context.Context) error {
	return s.eachOfPrelude(func(statement sqltext.Statement) error {
		// A macro keeps the name that a lake had when it was defined.
		s.databases.keepsLakeNames = s.databases.keepsLakeNames || len(s.databases.names.Prefixes(statement.Tokens)) > 0
		return s.withRetry(ctx, func() error { return s.execute(ctx, statement, nil) })
	})
}

// definePartitionMacro makes wm_partition if one of the statements calls it.
func (s *session) definePartitionMacro(ctx context.Context, statements ...sqltext.Statement) error {
	if create := rewrite.PartitionMacro(s.Partition, statements); create != "" {
		if _, err := s.conn.ExecContext(ctx, create); err != nil {
			return diagnostic.ScriptError.New(sqltext.PartitionMacro + " cannot be made: " + err.Error()).WithLine(s.Partition.Scheme.Line).WithFix("correct tz= or format=")
		}
	}
	return nil
}
