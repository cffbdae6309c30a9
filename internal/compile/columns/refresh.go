package columns

import (
	"context"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/logicalplan"
	"github.com/millrace/millrace/pkg/assets"
)

// Refresh says whether a replace can be refreshed incrementally. It is zero for any other node.
// The mode is "unknown" for a query that could not be bound, and an incremental one has a reason if some input's changes are excepted.
func (a Analysis) Refresh(node *deploy.Script) engine.Refresh {
	planned, bound := a.refreshes[node.Path]
	switch m := node.Managed(); {
	case m == nil || m.Strategy != assets.Replace:
		return engine.Refresh{}
	case node.RefreshObstacle != "":
		return engine.Refresh{Mode: engine.Full, Reason: node.RefreshObstacle}
	case bound:
		return planned
	case a.Unbound[node.Path] != "":
		return engine.Refresh{Mode: "unknown", Reason: a.Unbound[node.Path]}
	}
	return engine.Refresh{Mode: "unknown", Reason: "it has errors"}
}

// planRefresh judges the managed query, which has been bound.
func (b *binder) planRefresh(ctx context.Context) engine.Refresh {
	var plan *logicalplan.Plan
	rows, err := b.query(ctx, logicalplan.Serialize, b.statements[len(b.statements)-1].Text)
	if err == nil {
		plan, err = logicalplan.Parse(rows[0][0])
	}
	if err != nil {
		return engine.Refresh{Mode: engine.Full, Reason: err.Error()}
	}
	var exceptions []string
	for _, in := range plan.Inputs {
		lake := b.lakes[strings.ToLower(in.Database)]
		if lake == "" {
			return engine.Refresh{Mode: engine.Full, Reason: fmt.Sprintf("it reads %s, which is not a table of a lake", in.Name)}
		} else if in.Obstacle != "" {
			exceptions = append(exceptions, fmt.Sprintf("except when %s changes, since %s", assets.NewTable(assets.Lake, lake, in.Schema, in.Name), in.Obstacle))
		}
	}
	return engine.Refresh{Mode: engine.Incremental, Reason: strings.Join(exceptions, "; ")}
}
