package session

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// rewriteSources makes the changes to the script and its macros that need no database: the partition's key, and substitutes.
func (s *session) rewriteSources() error {
	return s.substitute(s.databases.names.Scope, rewrite.WithPartition(s.Partition, s.SQL))
}

// substitute makes sql the script, with the scope's substitutes in it and in its macros.
func (s *session) substitute(scope resolve.Scope, sql string) (err error) {
	s.SQL, err = scope.Substitute(sql)
	s.Prelude = slices.Clone(s.Prelude) // The request may be run again.
	for i := 0; i < len(s.Prelude) && err == nil; i++ {
		s.Prelude[i].SQL, err = scope.Substitute(s.Prelude[i].SQL)
	}
	return err
}

// translate gives the SQL that DuckDB runs for a statement, and the values to bind to it.
func (s *session) translate(statement sqltext.Statement) (text string, values []any, err error) {
	edits, err := s.objects.Edits(statement)
	if err != nil {
		return "", nil, err
	}
	return s.translateWith(statement, edits)
}

// translateToRun is translate for a statement that is about to run, and so can have its files inspected.
func (s *session) translateToRun(ctx context.Context, statement sqltext.Statement) (text string, values []any, err error) {
	s.noteSideEffects(statement)
	edits, err := s.objects.Edits(statement)
	if err != nil {
		return "", nil, err
	}
	for _, call := range s.files.callsIn(statement) {
		switch plan, err := s.files.plan(ctx, statement, call, edits); {
		case err != nil:
			return "", nil, s.failureIn(sqltext.Statement{Line: call.Source[0].Line}, err)
		case plan.Empty && s.Managed != nil:
			return "", nil, s.emptyFileError(call)
		case plan.SQL != "":
			replacement := []sqltext.Edit{{Start: call.Start, End: call.End, Text: plan.SQL}}
			edits = append(slices.DeleteFunc(edits, func(e sqltext.Edit) bool { return sqltext.Covers(replacement, e.Start) }), replacement...)
		}
	}
	return s.translateWith(statement, edits)
}

func (s *session) translateWith(statement sqltext.Statement, objectEdits []sqltext.Edit) (text string, values []any, err error) {
	lakeEdits, err := s.databases.lakeEdits(statement)
	if err != nil {
		return "", nil, err
	}
	lakeEdits = slices.DeleteFunc(lakeEdits, func(e sqltext.Edit) bool { return sqltext.Covers(objectEdits, e.Start) })
	argumentEdits, values, err := s.objects.Arguments.Bind(statement, objectEdits)
	if err != nil {
		return "", nil, err
	}
	return statement.Apply(slices.Concat(lakeEdits, objectEdits, argumentEdits)), values, nil
}

func (s *session) fileExists(path string) (exists bool, err error) {
	// A statement is first translated before its run's endpoint has been set.
	if err := s.setObjectEndpoint(); err != nil {
		return false, err
	}
	err = s.conn.QueryRowContext(context.Background(), "SELECT EXISTS (FROM glob("+sqltext.QuoteString(path)+"))").Scan(&exists)
	return exists, err
}

// setObjectEndpoint sends every s3:// path outside the lakes to this run's endpoint,
// in place of the last run's.
func (s *session) setObjectEndpoint() (err error) {
	if !s.HasExtension(extensions.HTTPFS) {
		return nil
	}
	endpoint := "http://" + s.Objects.Endpoint
	if s.Objects.Endpoint == "" {
		if endpoint, err = s.ForbiddenURL(); err != nil {
			return err
		}
	}
	s.originals.Add(
		endpoint+"/"+rewrite.DefaultBucket+"/", engine.ObjectScheme+"/", endpoint+"/", engine.ObjectScheme, engine.ObjectScheme+rewrite.DefaultBucket+"/", engine.ObjectScheme+"/")
	secret := catalogs.S3Secret{
		Name:    "millrace_objects",
		Scope:   engine.ObjectScheme,
		Storage: settings.Storage{Endpoint: endpoint},
		Key:     aws.Credentials{AccessKeyID: cmp.Or(s.Objects.AccessKey, "none"), SecretAccessKey: "unchecked"},
	}
	return s.DiscardOnError(s.Exec(secret.CreateSQL()))
}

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
		s.databases.keepsLakeNames = s.databases.keepsLakeNames || s.databases.names.HasPrefix(statement.Tokens)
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
