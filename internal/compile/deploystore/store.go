// Package deploystore keeps deployments in storage, where every worker can read them.
package deploystore

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/jobs"
)

// cached is enough for the current deployment and the few that retries still name.
const cached = 4

// Store reads and writes deployments. They are immutable, so callers share them.
type Store struct {
	folder storage.Folder
	keys   *secrets.Keyring

	mu     sync.Mutex
	recent []*deploy.Deployment
}

// New returns the store in a folder.
func New(folder storage.Folder, keys *secrets.Keyring) *Store {
	return &Store{folder: folder, keys: keys}
}

// Save makes a deployment durable, sealed if it holds a secret.
func (s *Store) Save(ctx context.Context, d *deploy.Deployment) error {
	data, err := json.Marshal(d)
	if err == nil && holdsSecret(d) {
		data, err = s.keys.Seal(data)
	}
	if err == nil {
		err = s.folder.Write(ctx, d.ID, data)
	}
	if err != nil {
		return fmt.Errorf("store the deployment: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remember(d)
	return nil
}

func holdsSecret(d *deploy.Deployment) bool {
	for _, variable := range d.Variables {
		if variable.Secret {
			return true
		}
	}
	for _, resource := range d.Resources {
		if secrets.HoldsPassword(resource.Value) {
			return true
		}
	}
	return false
}

// Load returns the deployment with the given id.
func (s *Store) Load(ctx context.Context, id string) (*deploy.Deployment, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.recent, func(d *deploy.Deployment) bool { return d.ID == id }); i >= 0 {
		return s.recent[i], nil
	}
	d := &deploy.Deployment{}
	data, err := s.folder.Get(ctx, id)
	if err == nil {
		data, err = s.keys.Open(data)
	}
	if err == nil {
		err = jobs.Decode(data, deploy.Format, d)
	}
	if err != nil {
		return nil, fmt.Errorf("read deployment %.12s: %w", id, err)
	}
	s.remember(d)
	return d, nil
}

func (s *Store) remember(d *deploy.Deployment) {
	s.recent = slices.Insert(s.recent[:min(len(s.recent), cached-1)], 0, d)
}
