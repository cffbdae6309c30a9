package session

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// attachment is one name under which a script can reach a lake.
type attachment struct {
	*commit.Lake
	open *instance.Lake
	// schema is where USE of the alias leads, if the ATTACH named one.
	schema   string
	readOnly bool
	// past is set if the ATTACH named a snapshot.
	past bool
}

// warm reports whether this is the attachment that outlives the run.
func (a *attachment) warm() bool { return a.Lake == &a.open.Lake }

// reachLake gives the lake's warm attachment, under whatever name it has now.
func (s *session) reachLake(name string) (*instance.Lake, error) {
	if _, ok := s.Settings.Lakes[name]; !ok {
		for configured := range s.Settings.Lakes {
			if strings.EqualFold(configured, name) {
				name = configured
			}
		}
	}
	if l := s.Lakes[name]; l != nil && s.attached[strings.ToLower(l.Alias)] != nil {
		return l, nil
	}
	l, err := s.Lake(name)
	if err != nil {
		return nil, err
	}
	s.attached[strings.ToLower(l.Alias)] = &attachment{Lake: &l.Lake, open: l}
	l.Catalog.Require(s.Requires[name])
	return l, nil
}

// nameLake reaches a lake that the script names.
func (s *session) nameLake(name string) (*instance.Lake, error) {
	l, err := s.reachLake(name)
	if err == nil {
		s.named[l] = true
	}
	return l, err
}

// lakeEdits points ducklake.<lake>.… at the attached lake, and so too the name by which a managed script knows its target's.
func (s *session) lakeEdits(statement sqltext.Statement) ([]sqltext.Edit, error) {
	var edits []sqltext.Edit
	tokens := statement.Tokens
	for i, token := range tokens {
		if s.Managed != nil && tokens.IsTargetLake(i) {
			name, _, _ := s.Managed.Target.Table()
			l, err := s.nameLake(name)
			if err != nil {
				return nil, err
			}
			edits = append(edits, sqltext.Edit{Start: token.Offset, End: token.End(), Text: sqltext.QuoteName(l.Alias)})
		}
		if s.ownsLakeName || !token.IsName() || !strings.EqualFold(token.Value(), string(assets.Lake)) || tokens.At(i-1).Is(".") {
			continue
		}
		parts, _ := tokens.Name(i)
		// With fewer parts it is a column of a table that happens to be called ducklake.
		if len(parts) < 2 || len(parts) == 2 && !tokens.At(i-1).Is("USE") && !tokens.At(i+3).Is(".") {
			continue
		}
		l, err := s.nameLake(parts[1])
		if err != nil {
			return nil, engine.AtLine(token.Line, err)
		}
		edits = append(edits, sqltext.Edit{Start: token.Offset, End: tokens[i+2].End(), Text: sqltext.QuoteName(l.Alias)})
	}
	return edits, nil
}

func (s *session) attach(ctx context.Context, attach sqltext.Attach) error {
	if attach.Alias == "" {
		return diagnostic.ScriptError.New("this ATTACH gives the database no name").WithFixf("write ATTACH %s AS <name>", attach.Target.Text)
	}
	if attach.IfNotExists || attach.OrReplace {
		var exists bool
		err := s.conn.QueryRowContext(ctx, "SELECT count(*) > 0 FROM duckdb_databases() WHERE lower(database_name) = lower(?)", attach.Alias).Scan(&exists)
		if err != nil || exists && attach.IfNotExists {
			return err
		}
		if exists {
			if err := s.detach(ctx, attach.Alias); err != nil {
				return err
			}
		}
	}
	if attach.Kind == assets.Lake {
		return s.attachLake(ctx, attach)
	}
	return s.attachPostgres(ctx, attach)
}

// attachLake renames the warm attachment if it can, which takes no time, and
// otherwise attaches the lake again.
func (s *session) attachLake(ctx context.Context, attach sqltext.Attach) error {
	l, err := s.reachLake(attach.Name)
	if err != nil {
		return err
	}
	alias := strings.ToLower(attach.Alias)
	inUse := s.current == strings.ToLower(l.Alias)
	// A confined engine cannot attach a lake again, so it renames even the one in use.
	free := l.Alias == l.OwnAlias() && (!inUse || s.Confined) && s.current != ""
	// DuckLake names the metadata database after the first alias, and a rename does not follow.
	usesMetadata := strings.Contains(strings.ToLower(s.SQL), "__ducklake_metadata_")
	if free && !s.keepsLakeNames && len(attach.Options) == 0 && !usesMetadata && !slices.Contains(catalogs.ReservedNames, alias) {
		if err := s.rename(l, attach.Alias); err != nil {
			return err
		}
		if s.attached[alias].schema = attach.Schema; inUse {
			s.current = alias
			_, err = s.conn.ExecContext(ctx, "USE "+sqltext.QuoteName(attach.Alias))
		}
		return err
	} else if s.Confined {
		return beyondReach(0, "give the lake "+l.Name+" this further name")
	}

	a := &attachment{Lake: &commit.Lake{Alias: attach.Alias, Catalog: l.Catalog, Folder: l.Folder, CutOff: l.CutOff}, open: l, schema: attach.Schema}
	var options []string
	for _, option := range attach.Options {
		switch option.Name {
		case "DATA_PATH", "METADATA_SCHEMA", "METADATA_PATH":
			return diagnostic.ScriptError.New(option.Name + " cannot be set for a configured lake").WithFix("remove it; millrace.yaml says where the lake is")
		case "TYPE", "OVERRIDE_DATA_PATH", "CREATE_IF_NOT_EXISTS", "AUTOMATIC_MIGRATION":
			continue
		case "READ_ONLY", "SNAPSHOT_VERSION", "SNAPSHOT_TIME":
			a.readOnly = a.readOnly || !strings.EqualFold(option.Value, "false")
			a.past = a.past || option.Name != "READ_ONLY"
		}
		options = append(options, option.Text)
	}
	s.traces.databases = true
	if _, err := s.conn.ExecContext(ctx, l.AttachSQL(attach.Alias, options...)); err != nil {
		return err
	}
	s.attached[alias] = a
	return nil
}

func (s *session) rename(l *instance.Lake, alias string) error {
	if err := s.Exec(fmt.Sprintf("ALTER DATABASE %s SET ALIAS TO %s", sqltext.QuoteName(l.Alias), sqltext.QuoteName(alias))); err != nil {
		return err
	}
	delete(s.attached, strings.ToLower(l.Alias))
	l.Alias = alias
	s.attached[strings.ToLower(alias)] = &attachment{Lake: &l.Lake, open: l}
	return nil
}

// detach keeps a warm attachment, under its own name again.
func (s *session) detach(ctx context.Context, alias string) error {
	a := s.attached[strings.ToLower(alias)]
	if a != nil && a.warm() && s.current != strings.ToLower(alias) {
		return s.rename(a.open, a.open.OwnAlias())
	}
	s.traces.databases = true
	if _, err := s.conn.ExecContext(ctx, "DETACH DATABASE IF EXISTS "+sqltext.QuoteName(alias)); err != nil {
		return err
	}
	delete(s.attached, strings.ToLower(alias))
	return nil
}

func (s *session) use(ctx context.Context, statement sqltext.Statement) error {
	text, _, err := s.translate(statement)
	if err != nil {
		return err
	}
	parts, _ := statement.Tokens.Name(1)
	var named *attachment
	if len(parts) > 0 {
		named = s.attached[strings.ToLower(parts[0])]
	}
	if named != nil && named.schema != "" && len(parts) == 1 {
		text = "USE " + sqltext.QuoteName(named.Alias, named.schema)
	}
	if _, err := s.conn.ExecContext(ctx, text); err != nil {
		return err
	}
	if named != nil {
		s.current = strings.ToLower(named.Alias)
		return nil
	}
	return s.conn.QueryRowContext(ctx, "SELECT lower(current_database())").Scan(&s.current)
}

// attachPostgres attaches a data table or a resource for this run only, because
// DuckDB caches a database's schema for as long as it is attached.
func (s *session) attachPostgres(ctx context.Context, attach sqltext.Attach) error {
	database, err := s.postgresURL(attach)
	if err != nil {
		return err
	}
	if err := s.Load(extensions.Postgres); err != nil {
		return err
	}
	options := []string{"TYPE postgres"}
	for _, option := range attach.Options {
		if option.Name != "TYPE" && (!s.ReadOnly || !strings.HasPrefix(option.Name, "READ_")) {
			options = append(options, option.Text)
		}
	}
	if s.ReadOnly {
		options = append(options, "READ_ONLY")
	}
	if attach.Schema != "" {
		options = append(options, "SCHEMA "+sqltext.QuoteString(attach.Schema))
	}
	s.traces.databases = true
	s.spellings = append(s.spellings, database, attach.Target.Value())
	_, err = s.conn.ExecContext(ctx, fmt.Sprintf("ATTACH %s AS %s (%s)", sqltext.QuoteString(database), sqltext.QuoteName(attach.Alias), strings.Join(options, ", ")))
	return err
}

func (s *session) postgresURL(attach sqltext.Attach) (string, error) {
	if attach.Kind == assets.DataTable {
		database, err := s.Settings.DataTable(attach.Name)
		if err != nil {
			return "", err
		}
		return s.Standalone(database.URL)
	}
	if kind, _ := attach.Option("TYPE"); !slices.Contains([]string{"postgres", "postgresql"}, strings.ToLower(kind)) {
		return "", diagnostic.ScriptError.New("only a PostgreSQL resource can be attached, and the ATTACH must say that it is one").
			WithFixf("write ATTACH %s AS %s (TYPE postgres)", attach.Target.Text, attach.Alias)
	}
	return s.ResourceURL(attach.Name)
}
