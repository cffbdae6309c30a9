// Package analysis checks and describes a deployment against the tables that its lakes hold.
package analysis

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/columns"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/graphview"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// catalogTimeout keeps an unreachable catalog from holding up a check.
const catalogTimeout = 5 * time.Second

// All binds a deployment's queries against the lakes' schemas. Its problems include the deployment's own.
func All(ctx context.Context, d *deploy.Deployment, s *settings.Settings) (columns.Analysis, error) {
	bound, _, err := Some(ctx, d, s, nil)
	return bound, err
}

// Undeployed is All for files that have been sent to a server. It connects only through the triggers and resources that the trusted files have too.
func Undeployed(ctx context.Context, d, trusted *deploy.Deployment, s *settings.Settings) (columns.Analysis, error) {
	bound, _, err := bind(ctx, d, trusted, s, nil)
	return bound, err
}

// Some binds the chosen nodes and their ancestors, or all if chosen is nil. It also gives the schemas of the tables that exist.
func Some(ctx context.Context, d *deploy.Deployment, s *settings.Settings, chosen func(*deploy.Script) bool) (columns.Analysis, columns.Schemas, error) {
	return bind(ctx, d, d, s, chosen)
}

func bind(ctx context.Context, d, trusted *deploy.Deployment, s *settings.Settings, chosen func(*deploy.Script) bool) (columns.Analysis, columns.Schemas, error) {
	reading, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	stored, unread := catalogs.Schemas(reading, s)
	written, _ := catalogs.LastWrites(reading, s) // What keeps them from being read is in unread.
	bound, err := columns.Analyse(ctx, d, stored, registeredTypes(ctx, d, trusted, s), chosen)
	scripts := slices.DeleteFunc(d.NodesIn(""), func(script *deploy.Script) bool { return chosen != nil && !chosen(script) })
	bound.Problems = slices.SortedFunc(slices.Values(slices.Concat(d.Problems, bound.Problems, d.Conflicts(scripts, written))), diagnostic.Compare)
	if unread != nil {
		bound.Problems = append(bound.Problems, diagnostic.Diagnostic{
			Code: diagnostic.Unavailable, Severity: diagnostic.Warning, Message: "queries were not checked against the stored tables: " + unread.Error(), Fix: "run `millrace doctor`",
		})
	}
	return bound, stored, err
}

// WithTables gives a deployment in which each script with {table} has, among its Writes, the tables that it has made in the lakes.
func WithTables(ctx context.Context, d *deploy.Deployment, s *settings.Settings) *deploy.Deployment {
	if !d.HasEachTableScript() {
		return d
	}
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	written, _ := catalogs.LastWrites(ctx, s) // The script of a lake that cannot be read keeps the tables that others name.
	return d.WithTables(d.MadeTables(written))
}

// CheckFolder refuses a folder that has no node, with the problems that may be the cause.
func CheckFolder(d *deploy.Deployment, folder string) error {
	if err := d.CheckFolder(folder); err != nil {
		return diagnostic.InvalidArgument.Wrap(err).WithCause(diagnostic.List(d.ProblemsIn(folder)))
	}
	return nil
}

// Draw describes one folder of a deployment.
func Draw(ctx context.Context, d *deploy.Deployment, s *settings.Settings, folder string) (api.Graph, error) {
	if err := CheckFolder(d, folder); err != nil {
		return api.Graph{}, err
	}
	d = WithTables(ctx, d, s)
	nodes := d.NodesIn(folder)
	bound, _, err := Some(ctx, d, s, func(script *deploy.Script) bool { return slices.Contains(nodes, script) })
	if err != nil {
		return api.Graph{}, err
	}
	graph, err := json.Marshal(graphview.JSON(d, folder, bound.Lineage))
	return api.Graph{Tree: graphview.Tree(d, folder) + graphview.Refreshes(d, folder, bound), Graph: graph, Problems: d.ProblemsIn(folder)}, err
}

// Document describes one folder of a deployment in Markdown.
func Document(ctx context.Context, d *deploy.Deployment, s *settings.Settings, folder string) (api.Docs, error) {
	if err := CheckFolder(d, folder); err != nil {
		return api.Docs{}, err
	}
	d = WithTables(ctx, d, s)
	bound, err := All(ctx, d, s)
	if err != nil {
		return api.Docs{}, err
	}
	return api.Docs{Folder: deploy.FolderPath(folder), Markdown: graphview.Markdown(d, folder, bound)}, nil
}
