package sources

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/pkg/assets"
)

// writtenTables gives the tables that a deployment's scripts write in a resource's database, by whatever name they reach it.
// Following one of them could feed a script its own output for ever.
func (c Config) writtenTables(ctx context.Context, d *deploy.Deployment, resource string) (tables []string) {
	view, addresses := values.View{Store: c.Values, Deployment: d}, map[string]string{}
	ofResource := func(path string) string {
		if _, known := addresses[path]; !known {
			// A fault shows when the source connects.
			addresses[path] = path
			if value, err := view.Resource(ctx, path); err == nil {
				addresses[path] = resourceAddress(value, path)
			}
		}
		return addresses[path]
	}
	own := ofResource(strings.TrimPrefix(resource, "$res:"))
	for _, script := range d.Scripts {
		for _, asset := range script.Writes {
			var at, table string
			switch store, name, _ := strings.Cut(asset.Path, "/"); asset.Kind {
			case assets.Resource:
				if path, name, isTable := strings.Cut(asset.Path, "?table="); isTable {
					at, table = ofResource(path), name
				}
			case assets.DataTable:
				if _, schema, name := asset.Table(); name != "" {
					at, table = urlAddress(c.DataTables[store]), schema+"."+name
				}
			case assets.Relation:
				at, table = urlAddress(c.Warehouses[store]), strings.Replace(name, "/", ".", 1)
			}
			if at == own {
				tables = append(tables, table)
			}
		}
	}
	slices.Sort(tables)
	return slices.Compact(tables)
}

// resourceAddress reads a postgresql resource, which has dbname, or a mysql one.
func resourceAddress(value []byte, otherwise string) string {
	var r struct {
		Host, DBName, Database string
		Port                   json.Number
	}
	if json.Unmarshal(value, &r) != nil || r.Host == "" {
		return otherwise
	} else if r.DBName == "" {
		return address(r.Host, cmp.Or(r.Port.String(), "3306"), r.Database)
	}
	return address(r.Host, cmp.Or(r.Port.String(), "5432"), r.DBName)
}

func urlAddress(database settings.Database) string {
	config, err := pgconn.ParseConfig(database.URL)
	if database.URL == "" || err != nil {
		return ""
	}
	return address(config.Host, fmt.Sprint(config.Port), config.Database)
}

func address(host, port, database string) string {
	if !isRemote(host) {
		host = "localhost"
	}
	return strings.ToLower(host) + ":" + port + "/" + database
}
