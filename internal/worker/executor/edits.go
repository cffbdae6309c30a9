package executor

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/engine/catalogs"
)

// editsTimeout keeps another lake's unreachable catalog from holding up a run.
const editsTimeout = 5 * time.Second

// checkEdits refuses a script whose rows are in another table than its target, in any lake. One look serves each
// version of every script. The write itself sees only its own lake, and looks for such a table only when it would make one.
func (a *attempt) checkEdits(ctx context.Context) error {
	if checked, _ := a.checkedEdits.Load(a.script.Path); checked == a.script.Hash || a.FullRefresh || a.shadow != nil || !a.deployment.Provenance(a.script, "", nil).Accumulates() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, editsTimeout)
	defer cancel()
	tables, unread := catalogs.LastWrites(ctx, a.Storage.Settings) // The write reports its own catalog's faults.
	if c := a.deployment.ConflictOf(a.script, tables); c != nil {
		return &c.Problem
	}
	for _, script := range a.deployment.Scripts {
		if script == a.script || unread == nil && a.deployment.ConflictOf(script, tables) == nil {
			a.checkedEdits.Store(script.Path, script.Hash)
		}
	}
	return nil
}
