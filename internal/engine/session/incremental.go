package session

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/incremental"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// refresh is how much of its table a replace computes.
type refresh struct {
	incremental.Decision
	target *instance.Lake
	// failed says that the error which ended the run came from the deciding.
	failed bool
}

// rebuildError has a run start again with other options, in a new transaction.
type rebuildError struct{ options incremental.Options }

func (rebuildError) Error() string { return "the table must be computed whole" }

// beginRefresh leaves s.refresh nil for any write but a script's replace.
func (s *session) beginRefresh(target *instance.Lake) {
	if m := s.Managed; m.Strategy == assets.Replace && m.Provenance != nil && m.Shadow == nil {
		s.refresh = &refresh{target: target, Decision: incremental.Decision{Reason: m.Refresh.Obstacle}}
	}
}

// queryToStage gives the managed query, or one for only the slice of its rows that has to be computed again. The setup has run.
func (s *session) queryToStage(ctx context.Context, query sqltext.Statement, snapshots map[string]int64) (text string, values []any, err error) {
	text, values, err = s.translateToRun(ctx, query)
	if err != nil || s.refresh == nil || s.Managed.Refresh.Obstacle != "" {
		return text, values, err
	}
	r := incremental.Refresh{
		Options: s.Managed.Refresh, Conn: s.conn, Query: withLiterals(text, values), Reads: s.Managed.Reads, Lakes: map[string]incremental.Lake{},
		Target: incremental.Lake{Lake: &s.refresh.target.Lake, Name: s.refresh.target.Name}, Table: tableOf(s.Managed.Target), Record: *s.Managed.Provenance,
	}
	for alias, a := range s.databases.attached {
		if snapshot, pinned := snapshots[a.base.Name]; pinned && !a.timeTravel {
			r.Lakes[alias] = incremental.Lake{Lake: a.Lake, Name: a.base.Name, Snapshot: snapshot}
		}
	}
	s.refresh.Decision, err = r.Decide(ctx)
	if s.refresh.failed = err != nil; err != nil || s.refresh.Slice == nil {
		return text, values, err
	}
	if len(s.refresh.Narrowed) > 0 {
		scope := s.databases.names.Scope
		scope.Substitutes = s.refresh.Narrowed
		source, err := scope.Substitute(s.SQL)
		var body sqltext.Managed
		if err == nil {
			body, err = sqltext.SplitManaged(source)
		}
		if err == nil {
			text, values, err = s.translate(body.Query)
		}
		if err != nil {
			return "", nil, err
		}
	}
	return fmt.Sprintf("FROM (%s) WHERE %s", text, s.refresh.Slice.Condition), values, nil
}

// withLiterals writes a statement's values into its text, for DuckDB to plan.
func withLiterals(text string, values []any) string {
	if len(values) == 0 {
		return text
	}
	literals := map[string]string{}
	for _, value := range values {
		named, _ := value.(sql.NamedArg)
		switch v := named.Value.(type) {
		case nil:
			literals[named.Name] = "NULL"
		case string:
			literals[named.Name] = sqltext.QuoteString(v)
		case int64:
			literals[named.Name] = fmt.Sprintf("CAST('%d' AS BIGINT)", v)
		case float64:
			literals[named.Name] = fmt.Sprintf("CAST('%s' AS DOUBLE)", strconv.FormatFloat(v, 'g', -1, 64))
		default:
			literals[named.Name] = fmt.Sprint(v)
		}
	}
	tokens, _ := sqltext.Tokenize(text) // It was made from tokens.
	var edits []sqltext.Edit
	for i, token := range tokens {
		if token.Kind == sqltext.Param {
			edits = append(edits, tokens[i:i+1].Replace(literals[token.Value()]))
		}
	}
	return sqltext.Apply(text, edits)
}

// describeRefresh tells a write what its staged rows are.
func (s *session) describeRefresh(write *lake.Write, query sqltext.Statement) {
	if write.Ordered = query.IsOrdered(); s.refresh != nil {
		write.Slice, write.Provenance.Plan = s.refresh.Slice, s.refresh.Plan
	}
}

// orRebuild turns the failure of an incremental refresh into a run of the whole query, which meets the same error if that is the author's.
func (s *session) orRebuild(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil || s.refresh == nil || !s.refresh.failed && s.refresh.Slice == nil {
		return err
	}
	options, reason := s.Managed.Refresh, lake.ErrSliceOutdated.Error()
	if !errors.Is(err, lake.ErrSliceOutdated) {
		cause, _, _ := strings.Cut(engine.AsFailure(err).Message, "\n")
		reason = "the incremental refresh failed: " + s.MaskPasswords(s.originals.Restore(cause))
	}
	if options.Rebuild = reason; s.refresh.Plan == nil || s.Managed.Refresh.Rebuild != "" {
		options.Obstacle = reason
	}
	return rebuildError{options}
}
