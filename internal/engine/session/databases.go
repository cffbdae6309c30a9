package session

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/confine"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// attachment is one name under which a script can reach a lake.
type attachment struct {
	*commit.Lake
	// base is the engine's own attachment of the same lake.
	base *instance.Lake
	// schema is where USE of the alias leads, if the ATTACH named one.
	schema   string
	readOnly bool
	// timeTravel is set if the ATTACH named a snapshot.
	timeTravel bool
}

// warm reports whether this is the engine's own attachment of the lake, which stays between runs.
func (a *attachment) warm() bool { return a.Lake == &a.base.Lake }

// databases is what one session has attached.
type databases struct {
	duck      *instance.Instance
	conn      *sql.Conn
	request   *engine.Request
	names     *resolve.Resolver
	originals *rewrite.Originals
	// attached holds the lakes that the script can reach, by their aliases in lower case.
	attached map[string]*attachment
	// current is the database in which bare names resolve, or empty if that is not known.
	current string
	// named holds the lakes that the script's own text leads to.
	named map[*instance.Lake]bool
	// keepsLakeNames is set when a lake's warm attachment must not be renamed.
	keepsLakeNames bool
	// needsReset is set if the script may have attached or detached something, or written to the database "memory".
	needsReset bool
}

// open gives the lake's warm attachment, under whatever name it has now.
func (d *databases) open(name string) (*instance.Lake, error) {
	name = d.names.Lake(name)
	if l := d.duck.Lakes[name]; l != nil && d.attached[strings.ToLower(l.Alias)] != nil {
		return l, nil
	}
	l, err := d.duck.Lake(name)
	if err != nil {
		return nil, err
	}
	d.attached[strings.ToLower(l.Alias)] = &attachment{Lake: &l.Lake, base: l}
	d.addOriginals(l)
	l.Catalog.Require(d.request.Requires[name])
	return l, nil
}

// addOriginals has errors name a lake and its files as the author would.
func (d *databases) addOriginals(l *instance.Lake) {
	d.originals.Add(l.DataPath, l.Location.DataPath(), l.OwnAlias(), "ducklake."+l.Name)
}

// openNamed opens a lake that the script names.
func (d *databases) openNamed(name string) (*instance.Lake, error) {
	l, err := d.open(name)
	if err == nil {
		d.named[l] = true
	}
	return l, err
}

// lakeEdits points each ducklake.<lake> and _wm_target at the attached lake.
func (d *databases) lakeEdits(statement sqltext.Statement) ([]sqltext.Edit, error) {
	var edits []sqltext.Edit
	for _, prefix := range d.names.Prefixes(statement.Tokens) {
		l, err := d.openNamed(prefix.Lake)
		if err != nil {
			return nil, engine.AtLine(prefix.Tokens[0].Line, err)
		}
		edits = append(edits, prefix.Tokens.Replace(sqltext.QuoteName(l.Alias)))
	}
	for _, literal := range d.names.QuotedPrefixes(statement.Tokens) {
		tokens, _ := sqltext.Tokenize(literal.Value()) // DuckDB reports an unclosed token.
		for i := range tokens {
			tokens[i].Line = literal.Line
		}
		inner, err := d.lakeEdits(sqltext.Statement{Tokens: tokens})
		if err != nil {
			return nil, err
		}
		edits = append(edits, sqltext.Edit{Start: literal.Offset, End: literal.End(), Text: sqltext.QuoteString(sqltext.Apply(literal.Value(), inner))})
	}
	return edits, nil
}

func (d *databases) attach(ctx context.Context, attach sqltext.Attach) error {
	if attach.Alias == "" {
		return diagnostic.ScriptError.New("this ATTACH gives the database no name").WithFixf("write ATTACH %s AS <name>", attach.Target.Text)
	}
	if attach.IfNotExists || attach.OrReplace {
		var exists bool
		err := d.conn.QueryRowContext(ctx, "SELECT count(*) > 0 FROM duckdb_databases() WHERE lower(database_name) = lower(?)", attach.Alias).Scan(&exists)
		if err != nil || exists && attach.IfNotExists {
			return err
		}
		if exists {
			if err := d.detach(ctx, attach.Alias); err != nil {
				return err
			}
		}
	}
	if attach.Kind == assets.Lake {
		return d.attachLake(ctx, attach)
	}
	return d.attachServer(ctx, attach)
}

// attachLake renames the warm attachment if it can, which takes no time, and
// otherwise attaches the lake again.
func (d *databases) attachLake(ctx context.Context, attach sqltext.Attach) error {
	l, err := d.open(attach.Name)
	if err != nil {
		return err
	}
	alias := strings.ToLower(attach.Alias)
	inUse := d.current == strings.ToLower(l.Alias)
	// A confined engine cannot attach a lake again, so it renames even the one in use.
	free := l.Alias == l.OwnAlias() && (!inUse || d.duck.Confined) && d.current != ""
	// DuckLake names the metadata database after the first alias, and a rename does not follow.
	usesMetadata := strings.Contains(strings.ToLower(d.request.SQL), "__ducklake_metadata_")
	if free && !d.keepsLakeNames && len(attach.Options) == 0 && !usesMetadata && !slices.Contains(catalogs.ReservedNames, alias) {
		if err := d.rename(l, attach.Alias); err != nil {
			return err
		}
		if d.attached[alias].schema = attach.Schema; inUse {
			d.current = alias
			_, err = d.conn.ExecContext(ctx, "USE "+sqltext.QuoteName(attach.Alias))
		}
		return err
	} else if d.duck.Confined {
		return confine.Refusal(0, "give the lake "+l.Name+" this further name")
	}

	a := &attachment{Lake: &commit.Lake{Alias: attach.Alias, Catalog: l.Catalog, Folder: l.Folder, CutOff: l.CutOff}, base: l, schema: attach.Schema}
	var options []string
	for _, option := range attach.Options {
		switch option.Name {
		case "DATA_PATH", "METADATA_SCHEMA", "METADATA_PATH":
			return diagnostic.ScriptError.New(option.Name + " cannot be set for a configured lake").WithFix("remove it; millrace.yaml says where the lake is")
		case "TYPE", "OVERRIDE_DATA_PATH", "CREATE_IF_NOT_EXISTS", "AUTOMATIC_MIGRATION":
			continue
		case "READ_ONLY", "SNAPSHOT_VERSION", "SNAPSHOT_TIME":
			a.readOnly = a.readOnly || !strings.EqualFold(option.Value, "false")
			a.timeTravel = a.timeTravel || option.Name != "READ_ONLY"
		}
		options = append(options, option.Text)
	}
	d.needsReset = true
	if _, err := d.conn.ExecContext(ctx, l.AttachSQL(attach.Alias, options...)); err != nil {
		return err
	}
	d.attached[alias] = a
	return nil
}

func (d *databases) rename(l *instance.Lake, alias string) error {
	if err := d.duck.Exec(fmt.Sprintf("ALTER DATABASE %s SET ALIAS TO %s", sqltext.QuoteName(l.Alias), sqltext.QuoteName(alias))); err != nil {
		return err
	}
	delete(d.attached, strings.ToLower(l.Alias))
	l.Alias = alias
	d.attached[strings.ToLower(alias)] = &attachment{Lake: &l.Lake, base: l}
	return nil
}

// detach keeps a warm attachment, under its own name again.
func (d *databases) detach(ctx context.Context, alias string) error {
	a := d.attached[strings.ToLower(alias)]
	if a != nil && a.warm() && d.current != strings.ToLower(alias) {
		return d.rename(a.base, a.base.OwnAlias())
	}
	d.needsReset = true
	if _, err := d.conn.ExecContext(ctx, "DETACH DATABASE IF EXISTS "+sqltext.QuoteName(alias)); err != nil {
		return err
	}
	delete(d.attached, strings.ToLower(alias))
	return nil
}

func (d *databases) use(ctx context.Context, statement sqltext.Statement) error {
	edits, err := d.lakeEdits(statement)
	if err != nil {
		return err
	}
	text := statement.Apply(edits)
	parts, _ := statement.Tokens.Name(1)
	var named *attachment
	if len(parts) > 0 {
		named = d.attached[strings.ToLower(parts[0])]
	}
	if named != nil && named.schema != "" && len(parts) == 1 {
		text = "USE " + sqltext.QuoteName(named.Alias, named.schema)
	}
	if _, err := d.conn.ExecContext(ctx, text); err != nil {
		return err
	}
	if named != nil {
		d.current = strings.ToLower(named.Alias)
		return nil
	}
	return d.conn.QueryRowContext(ctx, "SELECT lower(current_database())").Scan(&d.current)
}

// attachServer attaches a data table or a resource for this run only, because
// DuckDB caches a database's schema for as long as it is attached.
func (d *databases) attachServer(ctx context.Context, attach sqltext.Attach) error {
	kind, database, err := d.connectionOf(attach)
	if err != nil {
		return err
	}
	if err := d.duck.LoadExtensions(extensions.Canonical(kind)); err != nil {
		return err
	}
	options := []string{"TYPE " + kind}
	for _, option := range attach.Options {
		if option.Name != "TYPE" && (!d.request.ReadOnly || !strings.HasPrefix(option.Name, "READ_")) {
			options = append(options, option.Text)
		}
	}
	if d.request.ReadOnly {
		options = append(options, "READ_ONLY")
	}
	if attach.Schema != "" {
		options = append(options, "SCHEMA "+sqltext.QuoteString(attach.Schema))
	}
	d.needsReset = true
	d.originals.Add(database, attach.Target.Value())
	_, err = d.conn.ExecContext(ctx, fmt.Sprintf("ATTACH %s AS %s (%s)", sqltext.QuoteString(database), sqltext.QuoteName(attach.Alias), strings.Join(options, ", ")))
	return err
}

// connectionOf gives the TYPE of a database on a server, and what DuckDB connects to.
func (d *databases) connectionOf(attach sqltext.Attach) (kind, connection string, err error) {
	if attach.Kind == assets.DataTable {
		database, err := d.duck.Settings.DataTable(attach.Name)
		if err == nil {
			connection, err = d.duck.URLWithEnvironment(database.URL)
		}
		return "postgres", connection, err
	}
	switch kind, _ = attach.Option("TYPE"); strings.ToLower(kind) {
	case "postgres", "postgresql":
		connection, err = d.duck.ResourceURL(attach.Name)
		return "postgres", connection, err
	case "mysql":
		connection, err = d.duck.MySQLConnectionString(attach.Name)
		return "mysql", connection, err
	}
	return "", "", diagnostic.ScriptError.New("only a PostgreSQL or MySQL resource can be attached, and the ATTACH must say which it is").
		WithFixf("write ATTACH %s AS %s (TYPE postgres), or (TYPE mysql)", attach.Target.Text, attach.Alias)
}

// reset puts back the lakes' own aliases, and drops all else that the script has attached.
func (d *databases) reset() error {
	for _, a := range slices.Collect(maps.Values(d.attached)) {
		if err := d.duck.CheckConnections(a.base, true); err != nil {
			return err
		}
		if a.warm() && a.Alias != a.base.OwnAlias() {
			if err := d.rename(a.base, a.base.OwnAlias()); err != nil {
				return err
			}
		}
	}
	if d.needsReset {
		return d.duck.ResetDatabases()
	}
	return nil
}

// pinSnapshots has the transaction that has just begun read each named lake at one snapshot.
// A lake that is attached twice is two databases to DuckDB, and a commit may come between them.
func (d *databases) pinSnapshots(ctx context.Context) (map[string]int64, error) {
	for {
		snapshots, agree := map[string]int64{}, true
		for _, a := range d.attached {
			if !d.named[a.base] || a.timeTravel {
				continue
			}
			snapshot, err := a.Snapshot(ctx, d.conn)
			if err == nil {
				err = a.Catalog.RequireRead(ctx, snapshot)
			}
			// The connection has just answered, and the write that follows would have it checked three times more.
			if err == nil && a.warm() && d.request.Managed != nil {
				err = d.duck.CheckConnections(a.base, false)
			}
			if err != nil {
				return nil, err
			}
			other, seen := snapshots[a.base.Name]
			snapshots[a.base.Name], agree = snapshot, agree && (!seen || other == snapshot)
		}
		if agree {
			return snapshots, nil
		}
		if _, err := d.conn.ExecContext(ctx, "ROLLBACK; BEGIN"); err != nil {
			return nil, err
		}
	}
}

// namesLake reports whether a statement, or the session's USE, leads to a lake.
func (d *databases) namesLake(statement sqltext.Statement) bool {
	return d.names.HasPrefix(statement.Tokens) || d.attached[d.current] != nil || statement.Mentions(slices.Collect(maps.Keys(d.attached))...)
}
