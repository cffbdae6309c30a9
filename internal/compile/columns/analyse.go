// Package columns works out the columns of a deployment's tables and where each comes
// from, and binds each query against empty tables, so that a wrong name shows before a run.
package columns

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/sandbox"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

const (
	// analysisSeconds bounds a whole analysis, so that others get their turn at the engine.
	analysisSeconds = 60
	// scriptTimeout bounds the work on one script, whose constant expressions DuckDB evaluates.
	scriptTimeout = 10 * time.Second
)

// Schemas holds the columns of tables. A type is empty where it is not known.
type Schemas = map[assets.Asset][]lake.Column

// RegisteredTypes holds, by script, what its triggers' schema registries say.
type RegisteredTypes map[string]*values.RegisteredType

// Analysis is what was found.
type Analysis struct {
	// Schemas are those that the tables will have once the scripts have run.
	Schemas Schemas
	// Lineage holds, for each script, the output columns that come from some asset.
	Lineage  map[string][]assets.Lineage
	Problems []diagnostic.Diagnostic
	// Unbound says, for each SQL node that has no error and was not bound to its end, why not.
	Unbound map[string]string
	// refreshes has an entry for each replace whose query was planned.
	refreshes map[string]engine.Refresh
}

type analyser struct {
	Analysis
	*deploy.Deployment
	engine *sandbox.Engine
	// died is why the engine died on the current script, if it has.
	died error
	// unchecked are the scripts for which no time was left.
	unchecked []*deploy.Script
	// stored are the schemas that the lakes have now.
	stored     Schemas
	registered RegisteredTypes
	// predicted holds the tables whose schema some script has decided.
	predicted map[assets.Asset]bool
	done      map[string]bool
	writers   map[assets.Asset][]*deploy.Script
}

// Analyse goes through the chosen nodes, each after those whose tables it reads. A nil chosen means all.
func Analyse(ctx context.Context, d *deploy.Deployment, stored Schemas, registered RegisteredTypes, chosen func(*deploy.Script) bool) (Analysis, error) {
	return analyseWithin(ctx, analysisSeconds*time.Second, d, stored, registered, chosen)
}

func analyseWithin(ctx context.Context, limit time.Duration, d *deploy.Deployment, stored Schemas, registered RegisteredTypes, chosen func(*deploy.Script) bool) (Analysis, error) {
	duck, err := sandbox.Open(ctx)
	if err != nil {
		return Analysis{}, err
	}
	defer duck.Close()
	a := &analyser{
		Analysis:   Analysis{Schemas: Schemas{}, Lineage: map[string][]assets.Lineage{}, Unbound: map[string]string{}, refreshes: map[string]engine.Refresh{}},
		Deployment: d, engine: duck, stored: stored, registered: registered,
		predicted: map[assets.Asset]bool{}, done: map[string]bool{}, writers: map[assets.Asset][]*deploy.Script{},
	}
	maps.Copy(a.Schemas, stored)
	nodes := d.NodesIn("")
	for _, node := range nodes {
		for _, asset := range node.Writes {
			a.writers[asset] = append(a.writers[asset], node)
		}
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, node := range nodes {
		if chosen == nil || chosen(node) {
			a.visit(limited, node)
		}
	}
	if len(a.unchecked) > 0 {
		a.report(a.unchecked[0], diagnostic.Warning, 1, fmt.Sprintf("the check ran out of time here, and left %d of the queries unchecked", len(a.unchecked)),
			"look for constant expressions that take long to work out")
	}
	slices.SortFunc(a.Analysis.Problems, diagnostic.Compare)
	return a.Analysis, ctx.Err()
}

func (a *analyser) visit(ctx context.Context, node *deploy.Script) {
	if a.done[node.Path] {
		return
	}
	a.done[node.Path] = true
	for _, read := range node.Reads {
		for _, writer := range a.writers[read] {
			a.visit(ctx, writer)
		}
	}
	if node.Language == deploy.PostgreSQL && len(node.Errors) == 0 {
		a.Unbound[node.Path] = "only its server can bind a PostgreSQL script"
	}
	if node.WritesEachTable() && len(node.Errors) == 0 {
		a.Unbound[node.Path] = "the columns of its source tables are not known"
	} else if node.Language == deploy.DuckDB && node.Library == nil && node.TestsOf == "" && len(node.Errors) == 0 {
		if ctx.Err() == nil {
			a.check(ctx, node)
		}
		if ctx.Err() != nil {
			a.unchecked, a.Unbound[node.Path] = append(a.unchecked, node), "the check ran out of time"
		}
	}
	if table, has := node.QuarantineTable(); has {
		columns := lake.QuarantineColumns()
		if node.Annotations.Partitioned != nil {
			columns = append(columns, lake.Column{Name: "_wm_partition", Type: "VARCHAR"})
		}
		a.Schemas[table] = merge(columns, a.stored[table]...)
	}
	a.applyDeclaredLineage(node)
}

func (a *analyser) check(ctx context.Context, node *deploy.Script) {
	ctx, cancel := context.WithTimeout(ctx, scriptTimeout)
	defer cancel()
	a.died = nil
	a.predictOwnTable(ctx, node)
	if a.analyseScript(ctx, readScript(a.Deployment, node)); a.died != nil {
		a.report(node, diagnostic.Warning, 1, "the query was not checked: "+a.died.Error(), "look for a constant expression that is huge; a run may fail in the same way")
	}
}

// query starts no second engine for a script that has killed one.
func (a *analyser) query(ctx context.Context, sql string, args ...string) ([][]string, error) {
	if a.died != nil {
		return nil, a.died
	}
	rows, err := a.engine.Query(ctx, sql, args...)
	if errors.Is(err, sandbox.ErrDied) {
		a.died = err
	}
	return rows, err
}

func (a *analyser) analyseScript(ctx context.Context, s *script) {
	outputs := a.trace(ctx, s)
	bound, complete := a.bind(ctx, s)
	for _, table := range s.Writes {
		output, traced := outputs[table]
		columns, known := bound[table]
		if !known && traced {
			columns, known = a.guess(table, output)
		}
		if known {
			a.predict(s, table, columns)
		}
		if traced && (len(outputs) == 1 || s.managed != nil) {
			a.Lineage[s.Path] = output.lineage(columns)
		}
		if known && s.managed != nil && table == s.managed.Target {
			a.checkDeclarations(ctx, s, columns, complete || !output.hasUnknown)
		}
	}
}

// guess names a query's columns without binding it. A star over a file stands for what the table has now.
func (a *analyser) guess(table assets.Asset, output relation) (columns []lake.Column, known bool) {
	stored, exists := a.stored[table]
	if output.hasUnknown {
		columns = slices.DeleteFunc(slices.Clone(stored), func(c lake.Column) bool { return slices.Contains(output.excluded, strings.ToLower(c.Name)) })
	}
	for _, c := range output.columns {
		if c.name == "" {
			return stored, exists
		}
		column, _ := find(stored, c.name)
		columns = merge(columns, lake.Column{Name: c.name, Type: column.Type})
	}
	return columns, exists || !output.hasUnknown
}

// predict gives a table the columns that it has after a write of the given ones.
func (a *analyser) predict(s *script, table assets.Asset, columns []lake.Column) {
	stored, exists := a.stored[table]
	if m := s.managed; m != nil && m.Target == table {
		switch {
		case exists && m.OnSchemaChange == "ignore":
			columns = stored
		case m.OnSchemaChange == "add":
			columns = merge(stored, columns...)
		}
		if s.Annotations.Partitioned != nil {
			columns = merge(columns, lake.Column{Name: "_wm_partition", Type: "VARCHAR"})
		}
		if m.Strategy.Properties().KeepsHistory {
			columns = merge(columns, lake.Column{Name: "valid_from", Type: "TIMESTAMP"}, lake.Column{Name: "valid_to", Type: "TIMESTAMP"}, lake.Column{Name: "is_current", Type: "BOOLEAN"})
			a.Schemas[table.CurrentView()] = columns
		}
	}
	if a.predicted[table] || len(a.writers[table]) > 1 {
		columns = merge(a.Schemas[table], columns...)
	}
	a.Schemas[table], a.predicted[table] = columns, true
}

func find(columns []lake.Column, name string) (lake.Column, bool) {
	if i := slices.IndexFunc(columns, func(c lake.Column) bool { return strings.EqualFold(c.Name, name) }); i >= 0 {
		return columns[i], true
	}
	return lake.Column{}, false
}

func merge(columns []lake.Column, more ...lake.Column) []lake.Column {
	for _, column := range more {
		if _, has := find(columns, column.Name); !has {
			columns = append(slices.Clip(columns), column)
		}
	}
	return columns
}

// applyDeclaredLineage lets each `column` line replace what was inferred.
func (a *analyser) applyDeclaredLineage(node *deploy.Script) {
	for _, declared := range node.Annotations.Columns {
		lineage := a.Lineage[node.Path]
		i := slices.IndexFunc(lineage, func(l assets.Lineage) bool { return strings.EqualFold(l.Name, declared.Name) })
		switch {
		case i < 0:
			a.Lineage[node.Path] = append(lineage, declared)
		case lineage[i].Line == 0:
			lineage[i] = declared
		default:
			lineage[i].From = slices.Concat(lineage[i].From, declared.From)
		}
		for _, from := range declared.From {
			if columns, known := a.Schemas[from.Asset]; known {
				a.requireColumn(node, diagnostic.Warning, declared.Line, from.Asset.String(), columns, from.Name)
			}
		}
	}
}

func (a *analyser) report(node *deploy.Script, severity diagnostic.Severity, line int, message, fix string) {
	a.Analysis.Problems = append(a.Analysis.Problems, diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, File: node.File, Line: line, Severity: severity, Message: message, Fix: fix, Script: node.Path})
}
