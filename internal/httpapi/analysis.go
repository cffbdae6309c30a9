package httpapi

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/columns"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// catalogPatience keeps a catalog that is out of reach from holding up a check.
const catalogPatience = 5 * time.Second

// Analyse binds a deployment's queries against the lakes' schemas. Its problems include the deployment's own.
func Analyse(ctx context.Context, d *deploy.Deployment, s *settings.Settings) (columns.Analysis, error) {
	analysis, _, err := analyse(ctx, d, s, func(*deploy.Script) bool { return true })
	return analysis, err
}

// analyse binds the chosen nodes and their ancestors. It also gives the schemas that are stored.
func analyse(ctx context.Context, d *deploy.Deployment, s *settings.Settings, chosen func(*deploy.Script) bool) (columns.Analysis, columns.Schemas, error) {
	reading, cancel := context.WithTimeout(ctx, catalogPatience)
	defer cancel()
	stored, unread := catalogs.Schemas(reading, s)
	analysis, err := columns.AnalyseSome(ctx, d, stored, chosen)
	analysis.Problems = slices.SortedFunc(slices.Values(slices.Concat(d.Problems, analysis.Problems)), diagnostic.Compare)
	if unread != nil {
		analysis.Problems = append(analysis.Problems, diagnostic.Diagnostic{
			Code: diagnostic.Unavailable, Severity: diagnostic.Warning, Message: "queries were not checked against the stored tables: " + unread.Error(), Fix: "run `millrace doctor`",
		})
	}
	return analysis, stored, err
}
