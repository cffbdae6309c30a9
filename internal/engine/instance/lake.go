package instance

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/storageproxy"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

const (
	// catalogIdleTime is how long an engine keeps an unused connection to a Postgres catalog.
	catalogIdleTime = time.Minute
	// uploadTimeout replaces DuckDB's 30 seconds for a request, since the one that ends an
	// upload waits while the gateway sends the whole file on.
	uploadTimeout = 10 * time.Minute
)

// Lake is a lake that stays attached for the life of the engine. Its Alias
// changes while a script has it under a name of its own.
type Lake struct {
	commit.Lake
	Name     string
	Location catalogs.Location
	// DataPath is the way by which this engine reaches the lake's files.
	DataPath string
	// server is the S3 endpoint on loopback behind DataPath, if there is one.
	server settings.Storage
	// unchecked is set while CheckConnections has turned the checks off.
	unchecked bool
}

// OwnAlias is the name under which the lake is attached between runs.
func (l *Lake) OwnAlias() string { return resolve.OwnAliasPrefix + l.Name }

// Lake attaches a lake on first use. It never creates one.
func (duck *Instance) Lake(name string) (*Lake, error) {
	if l, ok := duck.Lakes[name]; ok {
		return l, nil
	}
	if err := duck.attachErrors[name]; err != nil {
		return nil, err
	}
	if _, err := duck.Ask(Question{Lake: name}); err != nil {
		return nil, err
	}
	l, err := duck.prepareLake(name)
	if err != nil {
		return nil, err
	}
	if l.Location.InFolder() {
		l.Folder = l.Location.DataPath()
		err = duck.link(l)
	} else {
		l.CutOff = func() (func() error, error) { return duck.cutOffBucket(l) }
	}
	if duck.Fault == faults.NoCommitGuard {
		l.CutOff = nil
	}
	if err == nil {
		err = catalog.RetryOnBusy(context.Background(), func() error { return duck.Exec(l.AttachSQL(l.Alias)) })
	}
	if err == nil {
		l.Catalog, err = duck.catalog(l)
	}
	if err != nil {
		return nil, fmt.Errorf("attach the lake %s: %w", name, err)
	}
	duck.Lakes[name] = l
	return l, nil
}

// Writer makes managed writes to the lake, under its present alias.
func (l *Lake) Writer() *lake.Lake {
	return &lake.Lake{Alias: l.Alias, Catalog: (*lake.Catalog)(l.Catalog), Folder: l.Folder, CutOff: l.CutOff}
}

// CheckConnections says whether DuckDB asks a Postgres catalog for a sign of life whenever it takes a connection from its pool, and whenever it puts one back.
func (duck *Instance) CheckConnections(l *Lake, check bool) error {
	if !l.Location.OnPostgres() || l.unchecked != check {
		return nil
	}
	l.unchecked = !check
	return duck.DiscardOnError(duck.Exec(catalog.CheckConnections(l.OwnAlias(), check)))
}

// AttachSQL gives the statement that attaches the lake under an alias.
func (l *Lake) AttachSQL(alias string, options ...string) string {
	return l.Location.AttachSQL(sqltext.QuoteName(alias), l.DataPath, append(options, "CREATE_IF_NOT_EXISTS false")...)
}

// CreateLake has DuckLake make its tables. The pool holds the lake's lock meanwhile.
func (duck *Instance) CreateLake(name string) error {
	l, err := duck.prepareLake(name)
	if err != nil {
		return err
	}
	const alias = "_millrace_new_lake"
	statements := []string{l.Location.AttachSQL(alias, l.DataPath)}
	if l.Location.BehindGateway() {
		// Other clients need the real path, which DuckLake would take only with the cloud's own extension loaded.
		statements = append(statements, catalog.MoveDataPath(alias, l.Location.OnPostgres(), l.DataPath, l.Location.DataPath()))
	}
	return duck.Exec(append(statements, "DETACH "+alias)...)
}

// prepareLake gets ready all that an ATTACH of the lake needs.
func (duck *Instance) prepareLake(name string) (*Lake, error) {
	l, err := duck.locateLake(name)
	if err == nil && l.Location.InFolder() {
		err = os.MkdirAll(l.DataPath, 0o755)
	}
	return l, err
}

// locateLake finds this engine's ways to a lake's catalog and files, and changes neither.
func (duck *Instance) locateLake(name string) (*Lake, error) {
	where, err := catalogs.Locate(duck.Settings, name)
	if err != nil {
		return nil, err
	}
	if err := duck.LoadExtensions(where.Extensions()...); err != nil {
		return nil, err
	}
	if where.OnPostgres() {
		if where.Catalog, err = duck.catalogURL(name, where.Catalog); err != nil {
			return nil, err
		}
	}
	l := &Lake{Name: name, Location: where, DataPath: where.DataPath()}
	l.Alias = l.OwnAlias()
	if where.InFolder() {
		return l, nil
	}
	found, err := duck.Ask(Question{ProxyFor: name})
	if l.server = found.Proxy; err == nil && where.BehindGateway() {
		l.DataPath = engine.ObjectScheme + storageproxy.GatewayBucketPrefix + name + "/"
		err = duck.Exec(fmt.Sprintf("SET GLOBAL http_timeout = %.0f", uploadTimeout.Seconds()))
	}
	if err != nil {
		return nil, err
	}
	return l, duck.Exec(l.secret().CreateSQL())
}

func (duck *Instance) catalog(l *Lake) (*catalog.Catalog, error) {
	if !l.Location.OnPostgres() {
		return catalog.AttachedSQLite(duck.admin, l.Alias, l.Location.Catalog), nil
	}
	// A write begins with a read of the catalog, which goes on to the next connection if one is dead.
	db, err := pgclient.Open(l.Location.Catalog, stdlib.OptionShouldPing(func(context.Context, stdlib.ShouldPingParams) bool { return false }))
	if err != nil {
		return nil, err
	}
	db.SetConnMaxIdleTime(catalogIdleTime)
	return catalog.Postgres(db), nil
}

// link has the engine reach a folder through a symbolic link of its own, which
// it can take away without disturbing any other process.
func (duck *Instance) link(l *Lake) error {
	dir, err := os.MkdirTemp(duck.Dir, "lake-")
	if err != nil {
		return err
	}
	link := filepath.Join(dir, "data")
	l.DataPath = link + "/"
	restore := func() error { return duck.DiscardOnError(os.Symlink(l.Location.DataPath(), link)) }
	cuts := 0 // A script may have the lake attached twice.
	l.CutOff = func() (func() error, error) {
		if cuts++; cuts > 1 {
			return func() error { cuts--; return nil }, nil
		}
		return func() error { cuts--; return restore() }, duck.DiscardOnError(os.Remove(link))
	}
	return restore()
}

// cutOffBucket points the lake's secret at a server that refuses everything.
func (duck *Instance) cutOffBucket(l *Lake) (restore func() error, err error) {
	refused := l.secret()
	if refused.Storage.Endpoint, err = duck.ForbiddenURL(); err != nil {
		return nil, err
	}
	refused.Key = aws.Credentials{AccessKeyID: "none", SecretAccessKey: "none"}
	return func() error { return duck.DiscardOnError(duck.Exec(l.secret().CreateSQL())) }, duck.DiscardOnError(duck.Exec(refused.CreateSQL()))
}

// ForbiddenURL gives a server that answers 403, which DuckDB does not retry as it does a closed port.
func (duck *Instance) ForbiddenURL() (string, error) {
	if duck.forbiddenURL == "" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		refuse := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }
		go func() { panic(http.Serve(listener, http.HandlerFunc(refuse))) }()
		duck.forbiddenURL = "http://" + listener.Addr().String()
	}
	return duck.forbiddenURL, nil
}

func (l *Lake) secret() catalogs.S3Secret {
	return catalogs.S3Secret{Name: "millrace_lake_" + l.Name, Scope: l.DataPath, Storage: l.server, Key: catalogs.ConfiguredKey(l.server)}
}
