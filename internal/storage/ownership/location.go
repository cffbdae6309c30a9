package ownership

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/millrace/millrace/internal/config/settings"
)

// addressesKept bounds the addresses that are remembered for one Postgres database.
const addressesKept = 8

// Location says where a catalog or a folder is. A copy has its original's id and content, so only this tells them apart.
type Location struct {
	// Addresses are paths or URLs without credentials, the present one first.
	Addresses []string `json:"addresses"`
	// Instance stays the same after a move or a change of address, and differs in a copy: a folder's inode, or a running database's id.
	Instance string `json:"instance,omitempty"`
	// InWorkspace is the path from the workspace's root, if the location and the default storage are both inside it.
	InWorkspace string `json:"in_workspace,omitempty"`
}

func (p Location) String() string {
	if len(p.Addresses) == 0 {
		return "an unknown place"
	}
	return p.Addresses[0]
}

// is reports whether a recorded location is the present one.
func (p Location) is(present Location) bool {
	return slices.Contains(p.Addresses, present.String()) || p.Instance != "" && p.Instance == present.Instance
}

// sameInWorkspace reports whether a recorded location and the present one have the same path within their workspaces.
func (p Location) sameInWorkspace(present Location) bool {
	return p.InWorkspace != "" && p.InWorkspace == present.InWorkspace
}

func (p Location) isPostgres() bool { return settings.IsPostgres(p.String()) }

// withAddressesOf adds a database's recorded addresses. Its Instance changes when its server restarts, and then only they identify it.
func (p Location) withAddressesOf(recorded Location) Location {
	if p.isPostgres() && recorded.is(p) {
		others := slices.DeleteFunc(slices.Clone(recorded.Addresses), func(address string) bool { return address == p.String() })
		p.Addresses = append([]string{p.String()}, others[:min(len(others), addressesKept-1)]...)
	}
	return p
}

func catalogLocation(s *settings.Settings, catalog, instance string) Location {
	if !settings.IsPostgres(catalog) {
		file := resolve(catalog)
		// SQLite's file is replaced by a restore, and shared by a copy made of hard links. Its folder is neither.
		location := Location{Addresses: []string{file}, InWorkspace: portablePath(s, file)}
		if folder := inode(filepath.Dir(file)); folder != "" {
			location.Instance = folder + "/" + filepath.Base(file)
		}
		return location
	}
	address := "postgres://"
	if parsed, err := url.Parse(catalog); err == nil {
		address += parsed.Host + parsed.Path
		for _, name := range []string{"host", "port", "dbname"} {
			if value := parsed.Query().Get(name); value != "" {
				address += fmt.Sprintf(" %s=%s", name, value)
			}
		}
	}
	return Location{Addresses: []string{address}, Instance: instance}
}

// folderLocation leaves a bucket's endpoint out, since one bucket may have many.
func folderLocation(s *settings.Settings, lake settings.Lake) Location {
	storage := s.Storages[lake.Storage]
	if storage.Path == "" {
		return Location{Addresses: []string{strings.TrimSpace(storage.URL(lake.Path) + " " + storage.Account)}}
	}
	folder := resolve(filepath.Join(storage.Path, lake.Path))
	return Location{Addresses: []string{folder}, Instance: inode(folder), InWorkspace: portablePath(s, folder)}
}

// portablePath is empty unless a copy of the workspace takes along both the path and the cursors that go with it.
func portablePath(s *settings.Settings, path string) string {
	if SharesStorage(s) {
		return ""
	}
	return inWorkspace(s, path)
}

// resolve follows the links in as much of a path as exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil || filepath.Dir(path) == path {
		return resolved
	}
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}

func inode(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%d:%d", stat.Dev, stat.Ino)
}

func inWorkspace(s *settings.Settings, path string) string {
	if relative, err := filepath.Rel(resolve(filepath.Dir(s.StateDir)), resolve(path)); err == nil && filepath.IsLocal(relative) {
		return relative
	}
	return ""
}

func isPrivate(s *settings.Settings, location string) bool {
	return location != "" && !settings.IsPostgres(location) && inWorkspace(s, location) != ""
}

// SharesStorage reports whether the default storage is outside the workspace, where another checkout may use it.
func SharesStorage(s *settings.Settings) bool {
	return !isPrivate(s, s.Storages[settings.DefaultStorage].Path)
}

// SelfContained reports whether all that Millrace stores is inside the workspace.
func SelfContained(s *settings.Settings) bool {
	for _, lake := range s.Lakes {
		if !isPrivate(s, lake.Catalog) || !isPrivate(s, s.Storages[lake.Storage].Path) {
			return false
		}
	}
	return isPrivate(s, s.History) && !SharesStorage(s)
}
