package engine

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/settings"
	"github.com/millrace/millrace/internal/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

const (
	// ownAliasPrefix begins the name under which a lake is attached between runs.
	ownAliasPrefix = "_ducklake_"
	// keyMargin is how long before it expires a temporary S3 key is fetched again.
	keyMargin = 30 * time.Minute
	// catalogIdleTime is how long an engine keeps an unused connection to a Postgres catalog.
	catalogIdleTime = time.Minute
)

// openLake is a lake that stays attached for the life of the engine. Its Alias
// changes while a script has it under a name of its own.
type openLake struct {
	lake.Lake
	name  string
	where location
	// dataPath is the way by which this engine reaches the lake's files.
	dataPath string
	// server is the S3 server behind dataPath, if there is one.
	server settings.Storage
	key    aws.Credentials
}

func (l *openLake) ownAlias() string { return ownAliasPrefix + l.name }

// lake attaches a lake on first use. It never creates one.
func (duck *instance) lake(name string) (*openLake, error) {
	if l, ok := duck.lakes[name]; ok {
		if l.key.CanExpire && time.Until(l.key.Expires) < keyMargin {
			return l, duck.authorise(l)
		}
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
	where, err := locate(duck.Settings, name)
	if err != nil {
		return nil, err
	}
	if err := duck.load(where.extensions()...); err != nil {
		return nil, err
	}
	if where.onPostgres() {
		if where.Catalog, err = duck.withPassword(where.Catalog); err != nil {
			return nil, err
		}
		if where.Catalog = withoutIdleLimit(where.Catalog); duck.Confined {
			if where.Catalog, err = duck.hidePassword(name, where.Catalog); err != nil {
				return nil, err
			}
		}
	}
	l := &openLake{name: name, where: where, dataPath: where.dataPath(), server: where.storage}
	l.Alias = l.ownAlias()
	if where.inFolder() {
		return l, os.MkdirAll(l.dataPath, 0o755)
	}
	if where.behindGateway() {
		if err := duck.routeThroughGateway(l); err != nil {
			return nil, err
		}
	}
	return l, duck.authorise(l)
}

func (duck *instance) catalog(l *openLake) (*lake.Catalog, error) {
	if !l.where.onPostgres() {
		return lake.AttachedSQLiteCatalog(duck.side, l.Alias, l.where.Catalog), nil
	}
	db, err := sql.Open("pgx", withQuery(l.where.Catalog, "default_query_exec_mode", "simple_protocol"))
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

func (duck *instance) authorise(l *openLake) error {
	key := configuredKey(l.server)
	if key.AccessKeyID == "" {
		found, err := duck.pool.ask(question{Credentials: l.where.Storage})
		if err != nil {
			return err
		}
		key = found.Credentials
	}
	l.key = key
	return duck.exec(l.secret().createSQL())
}

func (l *openLake) secret() s3Secret {
	return s3Secret{name: "millrace_lake_" + l.name, scope: l.dataPath, storage: l.server, key: l.key}
}

// withPassword adds to a Postgres URL the password that the user's environment has for it.
func (duck *instance) withPassword(database string) (string, error) {
	found, err := duck.pool.ask(question{Database: database})
	if err != nil || found.Password == "" {
		return database, err
	}
	duck.remember(found.Password)
	if parsed, err := url.Parse(database); err == nil {
		if _, has := parsed.User.Password(); has || parsed.Query().Has("password") {
			return database, nil
		}
	}
	return withQuery(database, "password", found.Password), nil
}

// withoutIdleLimit turns off a server's limit on idle transactions, since the catalog's is idle for as long
// as a query reads the lake. A URL with options of its own stays as it is, as some connection poolers need.
func withoutIdleLimit(catalog string) string {
	if parsed, err := url.Parse(catalog); err != nil || parsed.Query().Has("options") {
		return catalog
	}
	return withQuery(catalog, "options", "-c idle_in_transaction_session_timeout=0")
}

// withQuery adds a parameter to a Postgres URL, in which a plus is not a space.
func withQuery(database, name, value string) string {
	separator := "?"
	if strings.Contains(database, "?") {
		separator = "&"
	}
	return database + separator + name + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}

// orSpent retires the engine if a step that keeps it in order has failed.
func (duck *instance) orSpent(err error) error {
	duck.spent = duck.spent || err != nil
	return err
}
