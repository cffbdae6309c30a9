package deploy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/sql/mirror"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// HasCDCTrigger reports whether the script has the `on` line or the trigger file of a CDC kind.
func (d *Deployment) HasCDCTrigger(s *Script) bool {
	return slices.ContainsFunc(s.Annotations.Events, func(e assets.Event) bool { return kinds.All[e.Kind].CDC != nil }) ||
		slices.ContainsFunc(d.Triggers, func(t Trigger) bool { return t.Script == s.Path && kinds.All[t.Kind].CDC != nil })
}

// ReadsChanges reports whether the script's trigger_events has a source table's columns.
func (d *Deployment) ReadsChanges(s *Script) bool {
	return s.Language == DuckDB && s.ReadsBatches() && d.HasCDCTrigger(s)
}

// IsMirror reports whether a script keeps its tables equal to its query of their source tables.
func (d *Deployment) IsMirror(s *Script) bool {
	m := s.Managed()
	return m != nil && m.Strategy.Properties().Keyed && d.ReadsChanges(s)
}

// Mirror describes a script that keeps a table equal to its query of a source table. It is nil for any other.
func (d *Deployment) Mirror(s *Script) (*cdc.Mirror, error) {
	if !d.IsMirror(s) {
		return nil, nil
	}
	m, source := s.Annotations.Materialize, d.Source(s)
	body, err := sqltext.SplitManaged(source)
	if err != nil {
		return nil, err
	}
	query, err := mirror.Read(body.Query, m.Keys)
	if err != nil {
		return nil, err
	}
	// An edit of a comment or of the layout is not worth a new copy.
	meaning := []any{m.Target, m.Strategy, m.Keys, m.Track, s.Params}
	statements := append(slices.Clone(body.Setup), body.Query)
	for _, snippet := range d.Prelude(s, source) {
		statements = append(statements, snippet.Statement())
	}
	for _, statement := range statements {
		for _, token := range statement.Tokens {
			meaning = append(meaning, token.Text)
		}
	}
	encoded, err := json.Marshal(meaning)
	return &cdc.Mirror{Key: query.Key, Computed: query.Computed, Filtered: query.Filtered, Version: fmt.Sprintf("%x", sha256.Sum256(encoded))}, err
}

// checkMirrors refuses what would keep a table from being equal to its query of the source.
func (c *compiler) checkMirrors() {
	for _, u := range c.units {
		if !c.IsMirror(u.Script) && !u.WritesEachTable() {
			continue
		}
		m, what := u.Annotations.Materialize, "a key= table that is fed by CDC"
		if u.WritesEachTable() {
			what = "each table of a target with " + assets.TableToken
		}
		if p := u.Annotations.Partitioned; p != nil {
			c.fail(u, p.Line, what+" cannot be partitioned, because a change may touch any row", "partition a second node that reads it")
		}
		if m.OrderBy != "" {
			c.fail(u, m.Line, "order_by= has no meaning for CDC changes, which apply in the order of their commits", "remove it")
		}
		if own := slices.DeleteFunc(slices.Clone(c.Triggers), func(t Trigger) bool { return t.Script != u.Path || !t.Enabled }); len(own) > 1 {
			c.fail(u, m.Line, fmt.Sprintf("%s follows one source table, but both %s and %s start this script", what, own[0].File, own[1].File),
				"give each a script and a table of its own, and combine those in a second node")
		}
		// A body that does not split has been reported.
		if body, err := sqltext.SplitManaged(u.source); err == nil && c.IsMirror(u.Script) {
			if fault, ok := diagnostic.As(checkMirrorQuery(body.Query, m.Keys), diagnostic.InvalidSQL); ok {
				c.fail(u, fault.Line, fault.Message, fault.Fix)
			}
		}
	}
}

func checkMirrorQuery(statement sqltext.Statement, key []string) error {
	query, err := mirror.Read(statement, key)
	if err != nil || len(query.Calls) == 0 {
		return err
	}
	aggregates, err := infer.Aggregates()
	for _, call := range query.Calls {
		if slices.Contains(aggregates, strings.ToLower(call.Value())) {
			return mirror.RefuseAggregate(call)
		}
	}
	return err
}
