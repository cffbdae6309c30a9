package executor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/worker/pgsql"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func (a *attempt) runPostgreSQL(ctx context.Context, args jobs.Args) (json.RawMessage, error) {
	request := pgsql.Request{File: a.script.File, SQL: a.deployment.Source(a.script), Args: args, Partition: a.Partition, Log: a.log}
	if err := a.chooseDatabase(ctx, &request); err != nil {
		failure := a.failure(err)
		_, failure.Line = infer.DatabaseLine(request.SQL)
		return nil, failure
	}
	for _, param := range a.script.Params {
		if value := args[param.Name]; param.Object && len(value) > 0 && string(value) != "null" {
			rows, err := a.rowsOf(ctx, value)
			if err != nil {
				return nil, fmt.Errorf("argument %s: %s", param.Name, a.failure(err).Message)
			}
			args[param.Name] = rows
		}
	}
	// A faulty line is among the script's errors, so it never gets here.
	if export, _ := infer.ParseExport(request.SQL); export != nil {
		return a.export(ctx, request, export)
	}
	return pgsql.Run(ctx, request)
}

// chooseDatabase takes the script's own line, or else its argument, or else the warehouse that it writes to.
func (a *attempt) chooseDatabase(ctx context.Context, request *pgsql.Request) error {
	name, _ := infer.DatabaseLine(request.SQL)
	given := request.Args[infer.DatabaseArgument]
	if name == "" {
		// This is the argument before its references were resolved.
		_ = json.Unmarshal(a.Args[infer.DatabaseArgument], &name)
	}
	switch m := a.script.Annotations.Materialize; {
	case name != "" && !strings.HasPrefix(name, "$var:"):
		return a.useDatabase(ctx, name, request)
	case len(given) > 0 && string(given) != "null":
		return a.useResource("the argument database", given, request)
	case m != nil && m.Target.Kind == assets.Relation:
		name, _, _ = strings.Cut(m.Target.Path, "/")
		warehouse, err := a.Storage.Settings.Warehouse(name)
		request.URL = warehouse.URL
		a.mask.Add(secrets.InURL(warehouse.URL)...)
		return err
	}
	return diagnostic.ScriptError.New("the script names no database").
		WithFix("add the line `-- database datatable://main` or `-- database f/<folder>/<resource>`, or pass the argument database").WithoutRetry()
}

// useDatabase points a request at a data table or a resource, and notes what it would write there.
func (a *attempt) useDatabase(ctx context.Context, name string, request *pgsql.Request) error {
	for _, use := range infer.PostgreSQL(name, request.SQL).Uses {
		if use.Access == infer.Write {
			a.assumeWrite(use.Asset)
		}
	}
	database, schema := infer.Database(name)
	if database.Kind == assets.DataTable {
		table, err := a.Storage.Settings.DataTable(database.Path)
		request.URL, request.Schema = table.URL, schema
		a.mask.Add(secrets.InURL(table.URL)...)
		return err
	}
	if strings.Contains(database.Path, "://") {
		return diagnostic.ScriptError.New("a database is a data table or a resource, not a URL").WithFix("write datatable://<name>, or the path of a postgresql resource").WithoutRetry()
	}
	value, err := a.session.Values.Resource(ctx, database.Path)
	if err != nil {
		return err
	}
	return a.useResource("the resource "+database.Path, value, request)
}

func (a *attempt) useResource(what string, value json.RawMessage, request *pgsql.Request) error {
	resource, ok := pgclient.ParseResource(value)
	if !ok {
		return diagnostic.ScriptError.New(what + " does not describe a PostgreSQL database").WithFix("give it host, port, user, password and dbname")
	}
	request.Resource = resource
	a.mask.Add(resource.Password)
	return nil
}

// rowsOf reads the file of an S3Object argument, in the format that its name tells.
func (a *attempt) rowsOf(ctx context.Context, object json.RawMessage) (json.RawMessage, error) {
	var named struct{ S3 string }
	if json.Unmarshal(object, &named) != nil {
		_ = json.Unmarshal(object, &named.S3)
	}
	reader := cmp.Or(intake.ReaderOf(named.S3), "read_json")
	result, err := a.runEngine(ctx, engine.Request{
		SQL: "-- $file (s3object)\nFROM " + reader + "($file)", Args: jobs.Args{"file": object}, Dialect: engine.ExactJSON,
	})
	return result.Value, err
}

// export runs a script that has a `-- s3` line, and returns the S3Object that holds its rows.
func (a *attempt) export(ctx context.Context, request pgsql.Request, export *infer.Export) (json.RawMessage, error) {
	table, err := pgsql.RunExport(ctx, export, request)
	if err != nil {
		return nil, err
	}
	key := export.Folder(a.Script) + "/" + a.Run + "." + export.Format
	object := assets.NewObject(export.Storage, key)
	switch {
	case len(table.Columns) == 0:
		err = errors.New("the last statement gives no rows to export")
	case export.Format == "json":
		_, err = a.session.Objects.Write(ctx, object, bytes.NewReader(table.Rows))
	default:
		err = a.convert(ctx, table, object, export.Format)
	}
	if err != nil {
		failure := a.failure(err)
		failure.File, failure.Line = a.script.File, export.Line
		return nil, failure
	}
	return json.Marshal(struct {
		S3      string `json:"s3"`
		Storage string `json:"storage,omitempty"`
	}{key, export.Storage})
}

// convert has an engine write the rows as CSV or Parquet.
func (a *attempt) convert(ctx context.Context, table pgsql.Table, object assets.Asset, format string) error {
	file, err := os.CreateTemp("", "millrace-rows-*.json")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(table.Rows)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	var columns []string
	for _, column := range table.Columns {
		columns = append(columns, sqltext.QuoteString(column.Name)+": "+sqltext.QuoteString(column.Type))
	}
	_, err = a.runEngine(ctx, engine.Request{SQL: fmt.Sprintf(
		"COPY (FROM read_json(%s, format = 'array', records = true, columns = {%s})) TO %s (FORMAT %s)",
		sqltext.QuoteString(file.Name()), strings.Join(columns, ", "), sqltext.QuoteString(object.String()), format)})
	return err
}
