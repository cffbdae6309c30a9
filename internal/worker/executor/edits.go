package executor

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/engine/catalogs"
)

// editsTimeout keeps another lake's unreachable catalog from holding up a run.
const editsTimeout = 5 * time.Second

// checkEdits refuses a script whose rows are in another table than its target, in any lake. It looks once for each
// version of a script. The write itself sees only its own lake, and looks for such a table only when it would make one.
func (a *attempt) checkEdits(ctx context.Context) error {
	if checked, _ := a.checkedEdits.Load(a.script.Path); checked == a.script.Hash || a.FullRefresh || a.shadow != nil || !a.deployment.Provenance(a.script, "", nil).Accumulates() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, editsTimeout)
	defer cancel()
	tables, _ := catalogs.LastWrites(ctx, a.Storage.Settings) // The write reports its own catalog's faults.
	if c := a.deployment.ConflictOf(a.script, tables); c != nil {
		return &c.Problem
	}
	a.checkedEdits.Store(a.script.Path, a.script.Hash)
	return nil
}
