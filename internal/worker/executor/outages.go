package executor

import (
	"context"
	"slices"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/worker"
	"github.com/millrace/millrace/internal/worker/outage"
	"github.com/millrace/millrace/pkg/assets"
)

// outageWait is how long an attempt keeps its slot while it waits for a store. Then the run is queued
// again, so that other work can run, and a worker that can reach the store may take it.
const outageWait = 30 * time.Second

// watchStores adds the stores that the script is known to use, since only their outages can explain its failure.
func (a *attempt) watchStores(watch outage.Watch) {
	watchLake := func(name string) {
		watch.Add(a.Stores.Catalogs[name])
		watch.Add(a.Stores.Storages[a.Storage.Settings.Lakes[name].Storage])
	}
	for name := range a.Storage.Settings.Lakes {
		if a.Script == events.MaintenanceScript {
			watchLake(name)
		}
	}
	for _, asset := range slices.Concat(a.script.Reads, a.script.Writes) {
		switch asset.Kind {
		case assets.Lake:
			name, _, _ := asset.Table()
			watchLake(name)
		case assets.DataTable:
			name, _, _ := asset.Table()
			watch.Add(a.Stores.DataTables[name])
		case assets.Object:
			name, _ := asset.Object()
			watch.Add(a.Stores.Storages[name])
		case assets.Volume:
			watch.Add(a.Stores.NATS)
		default:
		}
	}
}

// markInfrastructureFailure keeps a failure from counting against the retries if a store was unreachable meanwhile, and waits for the store.
func (a *attempt) markInfrastructureFailure(ctx context.Context, watch outage.Watch) {
	failure := a.outcome.Failure
	if failure == nil || failure.Permanent || ctx.Err() != nil {
		return
	}
	fault := watch.Fault()
	if fault == nil {
		a.markCatalogLoss(ctx)
		return
	}
	failure.Infrastructure = true
	a.Logger.Warn("the attempt does not count, and the run waits", zap.String("run", a.Run), zap.Error(fault))
	deadline := time.Now().Add(outageWait)
	watch.Await(ctx, func() bool { return worker.SlotOf(ctx).Draining() || time.Now().After(deadline) })
	if a.log != nil {
		a.Log("this attempt does not count, because " + fault.Error())
		a.log.save()
	}
}

// markCatalogLoss keeps a failure from counting if a catalog has lost commits. The leader then redoes those before this run.
func (a *attempt) markCatalogLoss(ctx context.Context) {
	for name, required := range a.requiredSnapshots() {
		usesLake := func(asset assets.Asset) bool {
			store, _, _ := asset.Table()
			return asset.Kind == assets.Lake && store == name
		}
		if a.script == nil || a.Script != events.MaintenanceScript && !slices.ContainsFunc(slices.Concat(a.script.Reads, a.script.Writes), usesLake) {
			continue
		}
		// Nobody is restoring a SQLite catalog that has been deleted.
		if found, err := a.lakes().Inspect(ctx, name, required); err != nil || found.ID == "" && !found.IsOnServer() || found.Chain.HasAll(required) {
			continue
		}
		a.outcome.Failure.Infrastructure = true
		a.Logger.Warn("the attempt does not count", zap.String("run", a.Run), zap.String("lake", name), zap.Error(catalog.ErrLostCommits))
		// The pause avoids a busy loop while a catalog is still being restored.
		_ = smithytime.SleepWithContext(ctx, time.Second)
		return
	}
}
