// Package volume keeps folders between runs. A volume is a manifest and the
// contents that it names, so that one write of the manifest changes it whole.
package volume

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	format       = 1
	manifestName = "manifest.json"
	contentsDir  = "contents/"
	// transfers is how many files move at once.
	transfers = 8
	// keptCommits is how many commits a manifest lists.
	keptCommits = 8
)

// entry is a file, a link, or with neither field a folder.
type entry struct {
	SHA256     string `json:"sha256,omitempty"`
	Executable bool   `json:"executable,omitempty"`
	Link       string `json:"link,omitempty"`
}

// commit lets a retry report what its run changed before a worker was lost.
type commit struct {
	Run   string   `json:"run"`
	Paths []string `json:"paths"`
}

type manifest struct {
	Format  int              `json:"format"`
	Entries map[string]entry `json:"entries"`
	Commits []commit         `json:"commits"`
}

// Volume is one run's copy of a volume.
type Volume struct {
	folder storage.Folder
	// base is what the copy started from.
	base manifest
}

// Open reads nothing yet. A volume that was never written is empty.
func Open(volumes storage.Folder, name string) *Volume {
	return &Volume{folder: storage.Folder{Store: volumes.Store, Prefix: volumes.Prefix + name + "/"}}
}

// Download fills dir with the volume as of one commit.
func (v *Volume) Download(ctx context.Context, dir string) (err error) {
	// A reader takes no lease, so writers may have removed what its manifest names.
	for range 5 {
		if err = v.readManifest(ctx); err != nil {
			return err
		}
		if err = v.fill(ctx, dir); !errors.Is(err, storage.ErrNotFound) {
			return err
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	return err
}

func (v *Volume) readManifest(ctx context.Context) error {
	v.base = manifest{Format: format}
	data, err := v.folder.Get(ctx, manifestName)
	if errors.Is(err, storage.ErrNotFound) {
		return nil
	}
	if err == nil {
		err = jobs.Decode(data, format, &v.base)
	}
	return err
}

func (v *Volume) fill(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for name, e := range v.base.Entries {
		group.Go(func() error { return v.restore(ctx, root, name, e) })
	}
	return group.Wait()
}

func (v *Volume) restore(ctx context.Context, root *os.Root, name string, e entry) error {
	switch err := root.MkdirAll(path.Dir(name), 0o755); {
	case err != nil:
		return err
	case e.Link != "":
		return root.Symlink(e.Link, name)
	case e.SHA256 == "":
		return root.MkdirAll(name, 0o755)
	}
	content, err := v.folder.Store.Open(ctx, v.folder.Prefix+contentsDir+e.SHA256, 0, -1)
	if err != nil {
		return err
	}
	defer content.Close()
	mode := fs.FileMode(0o644)
	if e.Executable {
		mode = 0o755
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// Upload makes dir the volume's content, and returns the paths that the run has changed in any of
// its attempts. stillHeld is called just before the commit, which its error stops.
func (v *Volume) Upload(ctx context.Context, dir, run string, stillHeld func(context.Context) error) ([]string, error) {
	entries, err := scan(dir)
	if err != nil {
		return nil, err
	}
	changed := differences(v.base.Entries, entries)
	next := manifest{Format: format, Entries: entries, Commits: append(slices.Clip(v.base.Commits), commit{run, changed})}
	if len(changed) > 0 {
		if err := v.commit(ctx, dir, next, stillHeld); err != nil {
			return nil, err
		}
	}
	for _, earlier := range v.base.Commits {
		if earlier.Run == run {
			changed = append(changed, earlier.Paths...)
		}
	}
	return changed, nil
}

func (v *Volume) commit(ctx context.Context, dir string, next manifest, stillHeld func(context.Context) error) error {
	before, after := contentsOf(v.base.Entries), contentsOf(next.Entries)
	group, uploading := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for sum, name := range after {
		if before[sum] == "" {
			group.Go(func() error { return v.store(uploading, filepath.Join(dir, name), sum) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	next.Commits = next.Commits[max(0, len(next.Commits)-keptCommits):]
	data, err := json.Marshal(next)
	if err == nil {
		err = stillHeld(ctx)
	}
	if err == nil {
		err = v.folder.Write(ctx, manifestName, data)
	}
	if err != nil {
		return err
	}
	// The last commit's contents stay for those who are reading it. What is not removed now goes with the next commit.
	stored, _ := v.folder.List(ctx, contentsDir)
	if stillHeld(ctx) == nil {
		for _, info := range stored {
			if sum := path.Base(info.Key); before[sum] == "" && after[sum] == "" {
				_ = v.folder.Delete(ctx, info.Key)
			}
		}
	}
	return nil
}

func (v *Volume) store(ctx context.Context, name, sum string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = v.folder.Store.Put(ctx, v.folder.Prefix+contentsDir+sum, file, time.Now())
	return err
}

// contentsOf gives the path of one file for each hash.
func contentsOf(entries map[string]entry) map[string]string {
	contents := map[string]string{}
	for name, e := range entries {
		if e.SHA256 != "" {
			contents[e.SHA256] = name
		}
	}
	return contents
}

func differences(before, after map[string]entry) []string {
	changed := maps.Clone(after)
	for name, old := range before {
		if now, kept := after[name]; kept && now == old {
			delete(changed, name)
		} else {
			changed[name] = old
		}
	}
	return slices.Sorted(maps.Keys(changed))
}

// scan leaves out sockets, pipes and devices.
func scan(dir string) (map[string]entry, error) {
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return nil, errors.New("the script removed or replaced the folder that it is mounted on; to empty a volume, remove what is in it")
	}
	entries := map[string]entry{}
	return entries, filepath.WalkDir(dir, func(full string, found fs.DirEntry, err error) error {
		if err != nil || full == dir {
			return err
		}
		var e entry
		switch {
		case found.Type().IsRegular():
			e, err = describeFile(full)
		case found.Type()&fs.ModeSymlink != 0:
			e.Link, err = os.Readlink(full)
		case !found.IsDir():
			return nil
		}
		name := filepath.ToSlash(full[len(dir)+1:])
		if !utf8.ValidString(name + e.Link) {
			return fmt.Errorf("the name %q is not UTF-8 text", name)
		}
		entries[name] = e
		return err
	})
}

func describeFile(name string) (entry, error) {
	file, err := os.Open(name)
	if err != nil {
		return entry{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return entry{}, err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return entry{SHA256: hex.EncodeToString(sum.Sum(nil)), Executable: info.Mode()&0o100 != 0}, err
}
