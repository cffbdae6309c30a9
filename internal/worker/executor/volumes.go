package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/worker"
	"github.com/millrace/millrace/internal/worker/volume"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// mounts are an attempt's volumes, in order of name.
type mounts struct {
	attempt *attempt
	list    []*mount
}

type mount struct {
	// Mount has its name expanded.
	assets.Mount
	*volume.Volume
	// lease is nil for a read-only mount.
	lease *volume.Lease
}

// mount takes the leases of the script's volumes. The caller releases them, even after an error.
func (a *attempt) mount(ctx context.Context, args jobs.Args) (*mounts, error) {
	ms := &mounts{attempt: a}
	for _, declared := range a.script.Annotations.Volumes {
		m := &mount{Mount: declared}
		if err := ms.name(m, args); err != nil {
			return ms, diagnostic.ScriptError.New(err.Error()).WithFile(a.script.File).WithLine(m.Line).WithFix("pass letters, digits and ._- for each argument in the name").WithoutRetry()
		}
		m.Volume, ms.list = volume.Open(a.Storage.Folders.Volumes, m.Name), append(ms.list, m)
	}
	// With one order for all runs, no two wait for each other.
	slices.SortFunc(ms.list, func(a, b *mount) int { return strings.Compare(a.Name, b.Name) })
	slot := worker.SlotOf(ctx)
	defer slot.Retake()
	for _, m := range ms.list {
		if m.ReadOnly {
			continue
		}
		var err error
		m.lease, err = volume.Acquire(ctx, a.JetStream, a.Storage.Settings.Workspace, m.Name, a.Run, func(holder string) {
			slot.Free()
			a.Log(fmt.Sprintf("waiting for the volume %s, which the run %s holds", m.Name, holder))
		})
		if err != nil {
			return ms, ms.failure(m, err)
		}
	}
	return ms, nil
}

func (ms *mounts) name(m *mount, args jobs.Args) (err error) {
	m.Name = deploy.ExpandVolumeName(m.Name, ms.attempt.Storage.Settings.Workspace, func(name string) (text string) {
		if value := args[name]; json.Unmarshal(value, &text) != nil {
			text = string(value)
		}
		if text == "" {
			err = fmt.Errorf("the volume's name needs the argument %s", name)
		}
		return text
	})
	switch {
	case err != nil:
		return err
	case !deploy.IsVolumeName(m.Name):
		return fmt.Errorf("%.300q is not the name of a volume", m.Name)
	case slices.ContainsFunc(ms.list, func(other *mount) bool { return other.Name == m.Name }):
		return fmt.Errorf("the volume %s is mounted twice", m.Name)
	}
	return nil
}

func (ms *mounts) failure(m *mount, err error) error {
	return diagnostic.ScriptError.Errorf("volume %s: %v", m.Name, err).WithFile(ms.attempt.script.File).WithLine(m.Line)
}

func (ms *mounts) release(ctx context.Context) {
	for _, m := range ms.list {
		if m.lease != nil {
			m.lease.Release(ctx)
		}
	}
}

// Restore copies the volumes into the script's working folder.
func (ms *mounts) Restore(ctx context.Context, home string) error {
	for _, m := range ms.list {
		if err := m.Download(ctx, filepath.Join(home, m.Path)); err != nil {
			return ms.failure(m, err)
		}
	}
	return nil
}

// Save stores the writable volumes, and notes those that changed as outputs.
func (ms *mounts) Save(ctx context.Context, home string) error {
	for _, m := range ms.list {
		if m.ReadOnly {
			continue
		}
		changed, err := m.Upload(ctx, filepath.Join(home, m.Path), ms.attempt.Run, m.lease.Renew)
		if err != nil {
			return ms.failure(m, err)
		}
		ms.noteChanges(m.Name, changed)
	}
	return nil
}

// noteChanges notes as outputs the volume, and each changed path, or folder above one, that triggers a script.
func (ms *mounts) noteChanges(name string, changed []string) {
	a := ms.attempt
	if len(changed) > 0 {
		a.noteOutput(events.Output{Asset: assets.Asset{Kind: assets.Volume, Path: name}})
	}
	seen := map[string]bool{}
	for _, file := range changed {
		for at := name + "/" + file; at != "." && !seen[at]; at = path.Dir(at) {
			seen[at] = true
			for _, spelling := range []string{at, at + "/"} {
				if asset := (assets.Asset{Kind: assets.Volume, Path: spelling}); a.isFollowed(asset) {
					a.noteOutput(events.Output{Asset: asset})
				}
			}
		}
	}
}
