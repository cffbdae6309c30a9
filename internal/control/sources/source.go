package sources

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// source is one connection to an outside system, which is opened again whenever it fails.
type source struct {
	set  *Set
	name string
	spec spec
	stop context.CancelFunc
	mask secrets.Mask
	// sequence is that of the progress as this source last saw or moved it.
	sequence uint64
	// resyncs are those that the connection began with, and connectedAt is the time of its first report.
	resyncs     map[string]int
	connectedAt time.Time

	storing sync.Mutex
	staging staging

	mu    sync.Mutex
	state leader.SourceState
	// stoppedAtRecord is set from a triggers.RecordError until the next hand-off.
	stoppedAtRecord bool
}

// Run reads the resource at each connection, so that a new password is taken up.
func (s *source) Run(ctx context.Context, from triggers.Progress, to triggers.Sink) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the %s adapter crashed: %v", s.spec.Triggers[0].Kind, cause)
		}
	}()
	s.discardAbandoned(ctx)
	defer s.discardStaged(ctx)
	if file := s.spec.BrokenFile; file != "" {
		return diagnostic.TriggerError.Errorf("%s has errors, and would miss changes if the slot that it shares moved on", file).
			WithFix("correct what `millrace pipeline check` shows, or remove the file")
	}
	opened, err := s.open(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(opened.Hosts, isRemote); i >= 0 && !s.spec.Remote {
		s.update(func(state *leader.SourceState) { state.RemoteHost = opened.Hosts[i] })
		s.set.Logger.Warn(fmt.Sprintf("the trigger %s is not started, because %s is not on this machine; pass --live to read from it", s.spec.Triggers[0].Name, opened.Hosts[i]))
	} else if opened.Source != nil {
		return opened.Source.Run(ctx, from, to)
	} else {
		s.Report(triggers.Status{})
	}
	<-ctx.Done()
	return nil
}

func (s *source) open(ctx context.Context) (kinds.Opened, error) {
	view := values.View{Store: s.set.Values, Deployment: s.spec.deployment, Mask: &s.mask}
	first, subscribers := s.spec.Triggers[0], slices.Clone(s.spec.Subscribers)
	resource, err := view.Resource(ctx, first.Resource)
	for i := 0; err == nil && i < len(subscribers); i++ {
		subscribers[i].File, err = view.Resolve(ctx, subscribers[i].File)
	}
	if err != nil {
		return kinds.Opened{}, err
	}
	return kinds.All[first.Kind].Open(subscribers, resource)
}

// isRemote looks no name up: whatever is not plainly this machine counts as another.
func isRemote(host string) bool {
	if parsed, err := url.Parse(host); err == nil && parsed.Host != "" {
		host = parsed.Host
	}
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.Trim(host, "[]")
	return host != "localhost" && !strings.HasPrefix(host, "/") && !net.ParseIP(host).IsLoopback()
}

func (s *source) failed(err error) {
	text := s.mask.Text(err.Error())
	fault, needsResync := diagnostic.As(err, diagnostic.NeedsResync)
	if needsResync {
		all := map[string]*diagnostic.Diagnostic{}
		for _, t := range s.spec.Triggers {
			all[t.Name] = fault
		}
		s.logResyncsNeeded(triggers.Status{Faults: all})
	}
	s.update(func(state *leader.SourceState) {
		if state.Connected || state.Error != text {
			s.set.Logger.Warn(fmt.Sprintf("%s: %s", s.spec.Triggers[0].File, text))
		}
		state.Connected, state.Error, state.ErrorAt, state.NeedsResync = false, text, time.Now().UTC(), needsResync
		_, s.stoppedAtRecord = errors.AsType[triggers.RecordError](err)
	})
}

// recordGoneAfter is how long a connection must last before the record that ended the last one counts as gone, as when another consumer has its partition.
const recordGoneAfter = time.Minute

// Report implements triggers.Sink.
func (s *source) Report(status triggers.Status) {
	if s.connectedAt.IsZero() {
		s.connectedAt = time.Now()
	}
	s.logResyncsNeeded(status)
	s.update(func(state *leader.SourceState) {
		for _, warning := range status.Warnings {
			if !slices.Contains(state.Warnings, warning) {
				s.set.Logger.Warn(fmt.Sprintf("%s: %s", s.spec.Triggers[0].File, warning))
			}
		}
		for _, t := range s.spec.Triggers {
			if fault, before := status.Faults[t.Name], state.Faults[t.Name]; fault != nil && (before == nil || before.Error() != fault.Error()) {
				s.set.Logger.Warn(fmt.Sprintf("%s: %s", t.File, fault))
				state.ErrorAt = time.Now().UTC()
			}
		}
		state.Connected, state.NeedsResync, state.Status = !s.stoppedAtRecord || time.Since(s.connectedAt) > recordGoneAfter, false, status
	})
}

func (s *source) update(change func(*leader.SourceState)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.state)
}

func (s *source) describe() leader.SourceState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

// healthyAfter is how long a connection must last before a gap counts as gone with no resync. A broker may find it again only at its first read.
const healthyAfter = 3 * time.Second

// describeGap gives one line, which names the trigger in the command.
func describeGap(trigger, text string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(diagnostic.OneLine(text), "<trigger>", trigger)), " ")
}

// logResyncsNeeded keeps in the log which triggers need a resync, so that it shows while no source runs.
// A write that fails is made again with the next status.
func (s *source) logResyncsNeeded(status triggers.Status) {
	var logged map[string]events.ResyncNeeded
	if _, err := s.set.log.Read(func(p *planner.Planner) { logged = p.ResyncsNeeded(s.name) }); err != nil {
		return
	}
	for _, t := range s.spec.Triggers {
		now, before, fault := events.ResyncNeeded{Source: s.name, Trigger: t.Name, Resyncs: s.resyncs[t.Name]}, logged[t.Name], status.Faults[t.Name]
		switch {
		case fault != nil && fault.Code == diagnostic.NeedsResync:
			now.Detail = s.mask.Text(describeGap(t.Name, fault.Error()))
		case before.Detail == "", fault != nil, status.Activity != "":
			// A copy that is under way has fixed nothing yet.
			continue
		case now.Resyncs == before.Resyncs && time.Since(s.connectedAt) < healthyAfter:
			continue
		}
		// A cause may hold a position that moves, which is no reason to log it again.
		if (now.Detail == "") != (before.Detail == "") || now.Resyncs != before.Resyncs {
			_ = s.set.log.Submit(context.Background(), events.Event{ResyncNeeded: &now})
		}
	}
}
