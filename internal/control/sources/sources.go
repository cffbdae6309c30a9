// Package sources runs a deployment's triggers in the dispatcher that leads.
package sources

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/triggers"
)

// retryPause is the wait after the deployment could not be read.
const retryPause = time.Second

// Log is the leader's log, for as long as it leads.
type Log interface {
	// Read looks at the durable state. The channel is closed when that next changes.
	Read(look func(*planner.Planner)) (changed <-chan struct{}, err error)
	// Submit returns once the event is durable, or refused.
	Submit(ctx context.Context, event events.Event) error
	Mode() status.Mode
}

// Config is what sources need beside the log.
type Config struct {
	Deployments *deploystore.Store
	Values      values.Store
	Batches     storage.Folder
	MessageIDs  storage.Folder
	Logger      *zap.Logger
	// DataTables and Warehouses are those of the settings.
	DataTables, Warehouses map[string]settings.Database
}

// Set keeps running the sources that the log and the mode ask for.
type Set struct {
	Config
	log  Log
	wake chan struct{}
	// archives holds an *archive for each source.
	archives sync.Map

	mu      sync.Mutex
	running map[string]*source
	// measurements holds the latest of each slot.
	measurements map[string]*measurement
	// found holds the slots that their servers had when they last answered.
	found map[string]bool
}

// New starts nothing.
func New(config Config, log Log) *Set {
	return &Set{Config: config, log: log, wake: make(chan struct{}, 1), running: map[string]*source{}, measurements: map[string]*measurement{}, found: map[string]bool{}}
}

// Refresh has the set look again at what should run.
func (s *Set) Refresh() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run returns once the context has ended and each source has handed off what it held.
func (s *Set) Run(ctx context.Context) {
	var all sync.WaitGroup
	defer all.Wait()
	for {
		var again <-chan time.Time
		if wanted, err := s.wanted(ctx); err == nil {
			s.reconcile(ctx, wanted, &all)
		} else if ctx.Err() == nil {
			s.Logger.Warn("triggers are as they were, because the deployment cannot be read", zap.Error(err))
			again = time.After(retryPause)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-again:
		}
	}
}

// spec is all that a running source depends on. A change to it starts the source again.
type spec struct {
	Triggers    []deploy.Trigger
	Subscribers []cdc.Subscriber
	Resyncs     []int
	// TableResyncs counts the requests for single tables.
	TableResyncs int
	Remote       bool
	// Resource is a digest of the connection's settings, which the deployment or a variable may change.
	Resource string
	// BrokenFile is a trigger file with errors whose trigger has read the same slot. The source does not run while there is one.
	BrokenFile string

	deployment *deploy.Deployment
	// asOf is the log position at which the deployment was the current one.
	asOf uint64
}

// sharesTrigger reports whether two sources serve one trigger file, under whatever names.
func (s spec) sharesTrigger(other spec) bool {
	return slices.ContainsFunc(s.Subscribers, func(mine cdc.Subscriber) bool {
		return slices.ContainsFunc(other.Subscribers, func(theirs cdc.Subscriber) bool { return mine.FirstName == theirs.FirstName })
	})
}

func (s spec) equal(other spec) bool {
	mine, _ := json.Marshal(s)
	theirs, _ := json.Marshal(other)
	return slices.Equal(mine, theirs)
}

// wanted gives the sources that should run, by name. Pausing one trigger of a shared source pauses all, so that none misses anything.
func (s *Set) wanted(ctx context.Context) (map[string]spec, error) {
	var id string
	var statuses map[string]status.Trigger
	var asOf uint64
	if _, err := s.log.Read(func(p *planner.Planner) { id, statuses, asOf = p.Deployment(), p.Triggers(), p.Position }); err != nil {
		return nil, err
	}
	mode := s.log.Mode()
	if !mode.Schedules || len(statuses) == 0 {
		return nil, nil
	}
	d, err := s.Deployments.Load(ctx, id)
	if err != nil {
		return nil, err
	}
	specs, paused, asked := map[string]spec{}, map[string]bool{}, map[string]bool{}
	for _, t := range d.Triggers {
		if !t.Enabled || kinds.All[t.Kind].Open == nil {
			continue
		}
		sp, subscriber := specs[t.Source], subscriberOf(d, t, statuses[t.Name].FirstName)
		// Only a pattern minds them, and a change of them starts the source again.
		var selection cdc.Selection
		if kinds.All[t.Kind].CDC != nil && json.Unmarshal(t.Spec, &selection) == nil && (selection.HasPattern() || subscriber.HasEachTable()) {
			subscriber.Written = s.writtenTables(ctx, d, t.Resource)
		}
		sp.Triggers, sp.Subscribers, sp.Resyncs = append(sp.Triggers, t), append(sp.Subscribers, subscriber), append(sp.Resyncs, statuses[t.Name].Resyncs)
		sp.Remote, sp.deployment, sp.asOf, sp.Resource = mode.Remote, d, asOf, s.digest(ctx, d, t)
		specs[t.Source] = sp
		paused[t.Source] = paused[t.Source] || statuses[t.Name].Paused
		asked[t.Source] = asked[t.Source] || strings.HasPrefix(t.Script, mode.Prefix)
	}
	maps.DeleteFunc(specs, func(name string, _ spec) bool { return paused[name] || !asked[name] })
	broken := d.BrokenCDCFiles()
	_, err = s.log.Read(func(p *planner.Planner) {
		for name, sp := range specs {
			sp.BrokenFile, sp.TableResyncs = brokenReader(name, p.Progress(name), broken), p.Progress(name).TableResyncs
			specs[name] = sp
		}
	})
	return specs, err
}

// subscriberOf tells an adapter about a trigger and its script.
func subscriberOf(d *deploy.Deployment, t deploy.Trigger, firstName string) cdc.Subscriber {
	subscriber := cdc.Subscriber{Path: t.Name, FirstName: firstName, File: t.Spec, Limits: t.Limits}
	if script := d.Scripts[t.Script]; script != nil {
		subscriber.PerMessage, subscriber.OneTable = !script.ReadsBatches(), script.ReadsBatches() && script.Language == deploy.DuckDB
		if m := script.Managed(); m != nil && m.Target.IsForEachTable() {
			subscriber.OneTable, subscriber.EachTable, subscriber.KeepsHistory = false, m.Target, m.Strategy.Properties().KeepsHistory
			subscriber.Taken = d.TakenNames(script)
		}
		subscriber.Broken = len(script.Errors) > 0
		subscriber.Mirror, _ = d.Mirror(script) // Its fault is among the script's errors.
	}
	return subscriber
}

// reconcile waits for nothing: a source that is slow to stop holds up only its own successor.
func (s *Set) reconcile(ctx context.Context, wanted map[string]spec, all *sync.WaitGroup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, src := range s.running {
		if sp, isWanted := wanted[name]; !isWanted || !sp.equal(src.spec) {
			src.stop()
		}
	}
	for name, sp := range wanted {
		// A renamed trigger starts once it has handed off what it read under its old name.
		if s.running[name] != nil || slices.ContainsFunc(slices.Collect(maps.Values(s.running)), func(old *source) bool { return old.spec.sharesTrigger(sp) }) {
			continue
		}
		src := &source{set: s, name: name, spec: sp}
		var running context.Context
		running, src.stop = context.WithCancel(ctx)
		s.running[name] = src
		all.Go(func() {
			triggers.Keep(running, src, src, src.failed)
			src.stop()
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.running, name)
			s.Refresh()
		})
	}
}

// States describes the sources that are running, by name.
func (s *Set) States() map[string]leader.SourceState {
	s.mu.Lock()
	defer s.mu.Unlock()
	states := map[string]leader.SourceState{}
	for name, src := range s.running {
		states[name] = src.describe()
	}
	return states
}

func (s *Set) digest(ctx context.Context, d *deploy.Deployment, t deploy.Trigger) string {
	view := values.View{Store: s.Values, Deployment: d}
	// A fault shows when the source connects.
	resource, _ := view.Resource(ctx, t.Resource)
	file, _ := view.Resolve(ctx, t.Spec)
	return fmt.Sprintf("%x", sha256.Sum256(slices.Concat(resource, file)))
}
