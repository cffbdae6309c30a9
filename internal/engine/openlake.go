package engine

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

const (
	// ownAliasPrefix begins the name under which a lake is attached between runs.
	ownAliasPrefix = "_ducklake_"
	// catalogIdleTime is how long an engine keeps an unused connection to a Postgres catalog.
	catalogIdleTime = time.Minute
	// uploadTimeout replaces DuckDB's 30 seconds for a request, since the one that ends an
	// upload waits while the gateway sends the whole file on.
	uploadTimeout = 10 * time.Minute
)

// openLake is a lake that stays attached for the life of the engine. Its Alias
// changes while a script has it under a name of its own.
type openLake struct {
	lake.Lake
	name  string
	where location
	// dataPath is the way by which this engine reaches the lake's files.
	dataPath string
	// server is the S3 endpoint on loopback behind dataPath, if there is one.
	server settings.Storage
}

func (l *openLake) ownAlias() string { return ownAliasPrefix + l.name }

// lake attaches a lake on first use. It never creates one.
func (duck *instance) lake(name string) (*openLake, error) {
	if l, ok := duck.lakes[name]; ok {
		return l, nil
	}
	if err := duck.unreached[name]; err != nil {
		return nil, err
	}
	if _, err := duck.pool.ask(question{Lake: name}); err != nil {
		return nil, err
	}
	l, err := duck.reach(name)
	if err != nil {
		return nil, err
	}
	if l.where.inFolder() {
		l.Folder = l.where.dataPath()
		err = duck.link(l)
	} else {
		l.CutOff = func() (func() error, error) { return duck.cutOffBucket(l) }
	}
	if duck.Fault == faults.NoCommitGuard {
		l.CutOff = func() (func() error, error) { return func() error { return nil }, nil }
	}
	if err == nil {
		err = lake.WhileBusy(context.Background(), func() error { return duck.exec(l.attachSQL(l.Alias)) })
	}
	if err == nil {
		l.Catalog, err = duck.catalog(l)
	}
	if err != nil {
		return nil, fmt.Errorf("attach the lake %s: %w", name, err)
	}
	duck.lakes[name] = l
	return l, nil
}

func (l *openLake) attachSQL(alias string, options ...string) string {
	return l.where.attachSQL(sqltext.QuoteName(alias), l.dataPath, append(options, "CREATE_IF_NOT_EXISTS false")...)
}

// createLake has DuckLake make its tables. The pool holds the lake's lock meanwhile.
func (duck *instance) createLake(name string) error {
	l, err := duck.reach(name)
	if err != nil {
		return err
	}
	const alias = "_millrace_new_lake"
	statements := []string{l.where.attachSQL(alias, l.dataPath)}
	if l.where.behindGateway() {
		// Other clients need the real path, which DuckLake would take only with the cloud's own extension loaded.
		schema := "main"
		if l.where.onPostgres() {
			schema = "public"
		}
		statements = append(statements, fmt.Sprintf("UPDATE __ducklake_metadata_%s.%s.ducklake_metadata SET value = %s WHERE key = 'data_path' AND value = %s",
			alias, schema, sqltext.QuoteString(l.where.dataPath()), sqltext.QuoteString(l.dataPath)))
	}
	return duck.exec(append(statements, "DETACH "+alias)...)
}

// reach gets ready all that an ATTACH of the lake needs.
func (duck *instance) reach(name string) (*openLake, error) {
	l, err := duck.address(name)
	if err == nil && l.where.inFolder() {
		err = os.MkdirAll(l.dataPath, 0o755)
	}
	return l, err
}

// address finds this engine's ways to a lake's catalog and files, and changes neither.
func (duck *instance) address(name string) (*openLake, error) {
	where, err := locate(duck.Settings, name)
	if err != nil {
		return nil, err
	}
	if err := duck.load(where.extensions()...); err != nil {
		return nil, err
	}
	if where.onPostgres() {
		if where.Catalog, err = duck.catalogURL(name, where.Catalog); err != nil {
			return nil, err
		}
	}
	l := &openLake{name: name, where: where, dataPath: where.dataPath()}
	l.Alias = l.ownAlias()
	if where.inFolder() {
		return l, nil
	}
	found, err := duck.pool.ask(question{ProxyFor: name})
	if l.server = found.Proxy; err == nil && where.behindGateway() {
		l.dataPath = objectScheme + gatewayBucketPrefix + name + "/"
		err = duck.exec(fmt.Sprintf("SET GLOBAL http_timeout = %.0f", uploadTimeout.Seconds()))
	}
	if err != nil {
		return nil, err
	}
	return l, duck.exec(l.secret().createSQL())
}

func (duck *instance) catalog(l *openLake) (*lake.Catalog, error) {
	if !l.where.onPostgres() {
		return lake.AttachedSQLiteCatalog(duck.side, l.Alias, l.where.Catalog), nil
	}
	db, err := pgclient.Open(l.where.Catalog)
	if err != nil {
		return nil, err
	}
	db.SetConnMaxIdleTime(catalogIdleTime)
	return lake.PostgresCatalog(db), nil
}

// link has the engine reach a folder through a symbolic link of its own, which
// it can take away without disturbing any other process.
func (duck *instance) link(l *openLake) error {
	dir, err := os.MkdirTemp(duck.Dir, "lake-")
	if err != nil {
		return err
	}
	link := filepath.Join(dir, "data")
	l.dataPath = link + "/"
	restore := func() error { return duck.orSpent(os.Symlink(l.where.dataPath(), link)) }
	cuts := 0 // A script may have the lake attached twice.
	l.CutOff = func() (func() error, error) {
		if cuts++; cuts > 1 {
			return func() error { cuts--; return nil }, nil
		}
		return func() error { cuts--; return restore() }, duck.orSpent(os.Remove(link))
	}
	return restore()
}

// cutOffBucket points the lake's secret at a server that refuses everything.
func (duck *instance) cutOffBucket(l *openLake) (restore func() error, err error) {
	refused := l.secret()
	if refused.storage.Endpoint, err = duck.refuserURL(); err != nil {
		return nil, err
	}
	refused.key = aws.Credentials{AccessKeyID: "none", SecretAccessKey: "none"}
	return func() error { return duck.orSpent(duck.exec(l.secret().createSQL())) }, duck.orSpent(duck.exec(refused.createSQL()))
}

// refuserURL gives a server that answers 403, which DuckDB does not retry as it does a closed port.
func (duck *instance) refuserURL() (string, error) {
	if duck.refuser == "" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		refuse := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }
		go func() { panic(http.Serve(listener, http.HandlerFunc(refuse))) }()
		duck.refuser = "http://" + listener.Addr().String()
	}
	return duck.refuser, nil
}

func (l *openLake) secret() s3Secret {
	return s3Secret{name: "millrace_lake_" + l.name, scope: l.dataPath, storage: l.server, key: configuredKey(l.server)}
}

// orSpent retires the engine if a step that keeps it in order has failed.
func (duck *instance) orSpent(err error) error {
	duck.spent = duck.spent || err != nil
	return err
}
