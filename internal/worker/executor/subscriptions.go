package executor

import (
	"sync"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/pkg/assets"
)

// subscriptions remembers the triggers of the deployment last asked about.
type subscriptions struct {
	mu         sync.Mutex
	deployment string
	matches    func(assets.Asset) bool
}

func (s *subscriptions) of(d *deploy.Deployment) func(assets.Asset) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deployment != d.ID {
		s.deployment, s.matches = d.ID, d.Subscriptions()
	}
	return s.matches
}
