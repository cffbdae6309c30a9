package session

import (
	"context"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

// scan runs the request's SQL, which defines what the script's filters call, and then looks for the partitions that a change touches.
func (s *session) scan(ctx context.Context) (result engine.Result, err error) {
	if s.SQL != "" {
		if _, err := s.runScript(ctx); err != nil {
			return result, err
		}
	}
	calls, _ := sqltext.Split(sqltext.PartitionMacro + "()")
	if create := rewrite.PartitionMacro(s.Partition, calls); create != "" {
		if _, err := s.conn.ExecContext(ctx, create); err != nil {
			return result, err
		}
	}
	l, err := s.databases.open(s.Scan.Lake)
	if err == nil {
		result.Touched, err = s.Scan.Run(ctx, &l.Lake, s.conn, s.withLakeAliases)
	}
	return result, err
}

// withLakeAliases attaches the lakes that some SQL names. If one cannot be, the SQL is left as it is, and fails.
func (s *session) withLakeAliases(sql string) string {
	tokens, _ := sqltext.Tokenize(sql) // It was made from tokens.
	edits, _ := s.databases.lakeEdits(sqltext.Statement{Tokens: tokens})
	return sqltext.Apply(sql, edits)
}
