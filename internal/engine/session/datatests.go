package session

import (
	"context"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// prepareTests attaches what the data tests read, and puts their SQL in DuckDB's terms.
// It follows the script's own statements, which may rename a lake.
func (s *session) prepareTests(ctx context.Context) ([]lake.Test, error) {
	s.objects.Globs = nil // A test that reads a glob reads all of it.
	tests := make([]lake.Test, len(s.Managed.Tests))
	for i, given := range s.Managed.Tests {
		test := &tests[i]
		test.DataTest = given.DataTest
		var err error
		switch test.Type {
		case "relationships":
			test.SQL, err = s.databases.openTable(ctx, s.Partition.Resolve(test.To.Asset))
		case "custom":
			test.SQL, test.Args, err = s.translateTest(ctx, given.SQL)
		}
		if err != nil {
			cause := engine.AsFailure(err)
			return nil, diagnostic.ScriptError.Errorf("the data test %s cannot run: %s", test.Name(), s.originals.Restore(cause.Message)).WithLine(test.Line).WithFix(cause.Fix)
		}
	}
	return tests, nil
}

func (s *session) translateTest(ctx context.Context, source string) (text string, values []any, err error) {
	query, err := sqltext.SplitTest(rewrite.WithPartition(s.Partition, source))
	if err != nil {
		return "", nil, err
	}
	if err := s.definePartitionMacro(ctx, query); err != nil {
		return "", nil, err
	}
	if text, values, err = s.translate(query); err != nil {
		return "", nil, err
	}
	return text, values, s.setObjectEndpoint()
}

// referencePrefix begins the name under which a data table is attached for a relationships test.
const referencePrefix = "_millrace_datatable_"

// openTable gives the name under which DuckDB has a table of a lake or of a data table.
func (d *databases) openTable(ctx context.Context, table assets.Asset) (string, error) {
	store, schema, name := table.Table()
	if table.Kind == assets.Lake {
		l, err := d.open(store)
		if err != nil {
			return "", err
		}
		return sqltext.QuoteName(l.Alias, schema, name), nil
	}
	attach := sqltext.Attach{
		Target: sqltext.Token{Kind: sqltext.String, Text: sqltext.QuoteString("datatable://" + store)},
		Kind:   assets.DataTable, Name: store, Alias: referencePrefix + store, IfNotExists: true,
		Options: []sqltext.Option{{Name: "READ_ONLY", Text: "READ_ONLY"}},
	}
	d.originals.Add(attach.Alias, attach.Target.Value())
	return sqltext.QuoteName(attach.Alias, schema, name), d.attach(ctx, attach)
}
