package dispatcher

import (
	"context"
	"maps"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

// publisher puts logged attempts on the job queues, in order, and keeps trying while they are full or unreachable.
type publisher struct {
	queue  *queue.Queue
	logger *zap.Logger
	onTag  func(string)
	added  chan struct{}

	mu      sync.Mutex
	pending []jobs.Job
	// tags holds every tag in use, and whether it has its queue yet.
	tags map[string]bool
}

func (p *publisher) add(due []jobs.Job) {
	if len(due) == 0 {
		return
	}
	p.mu.Lock()
	p.pending = append(p.pending, due...)
	p.mu.Unlock()
	signal(p.added)
}

func (p *publisher) addTags(tags []string) {
	p.mu.Lock()
	for _, tag := range tags {
		if !p.tags[tag] {
			p.tags[tag] = false
		}
	}
	p.mu.Unlock()
	signal(p.added)
}

func (p *publisher) knownTags() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.tags))
}

func (p *publisher) ensureTag(ctx context.Context, tag string) error {
	p.mu.Lock()
	exists := p.tags[tag]
	p.mu.Unlock()
	if exists {
		return nil
	}
	if err := p.queue.AddTag(ctx, tag); err != nil {
		return err
	}
	p.mu.Lock()
	p.tags[tag] = true
	p.mu.Unlock()
	if p.onTag != nil {
		p.onTag(tag)
	}
	return nil
}

func (p *publisher) run(ctx context.Context) {
	onSignal(ctx, p.added, 0, p.drain, p.logger, "jobs wait for the queue")
}

func (p *publisher) drain(ctx context.Context) error {
	for _, tag := range p.knownTags() {
		if err := p.ensureTag(ctx, tag); err != nil {
			return err
		}
	}
	p.mu.Lock()
	due := p.pending
	p.mu.Unlock()
	for _, job := range due {
		// A child run may name a tag that no deployment does.
		if err := p.ensureTag(ctx, job.Tag); err != nil {
			return err
		}
		if err := p.queue.Publish(ctx, job); err != nil {
			return err
		}
		p.mu.Lock()
		p.pending = p.pending[1:]
		p.mu.Unlock()
	}
	return nil
}
