package ownership

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// MarkerPrefix starts the name of the marker file in which a lake's folder keeps its Binding. The catalog's id follows.
const MarkerPrefix = "_catalog-"

// Binding says which catalog and which folder make a lake. Both keep it, since either may be copied alone.
type Binding struct {
	Format  int      `json:"format"`
	ID      string   `json:"id"`
	Catalog Location `json:"catalog"`
	Folder  Location `json:"folder"`
	// Loaders are kept only in the catalog.
	Loaders []Loader `json:"loaders,omitempty"`
}

// Lakes reaches the lakes of an installation.
type Lakes struct {
	Settings *settings.Settings
	Stores   *storage.Set
	Catalogs
}

// Catalogs reads the lakes' catalogs.
type Catalogs interface {
	// ReadCatalog calls read if Millrace has set the lake up.
	ReadCatalog(ctx context.Context, name string, read func(*catalog.Catalog) error) error
	// Tables lists a lake's tables and views, whoever set it up.
	Tables(ctx context.Context, name string) ([]assets.Asset, error)
}

// Names lists the lakes. A nil Lakes has none.
func (l *Lakes) Names() []string {
	if l == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(l.Settings.Lakes))
}

// Folder holds a lake's files.
func (l *Lakes) Folder(ctx context.Context, name string) (storage.Folder, error) {
	config := l.Settings.Lakes[name]
	store, err := l.Stores.Store(ctx, config.Storage)
	if config.Path == "" {
		return storage.Folder{Store: store}, err
	}
	return storage.Folder{Store: store, Prefix: config.Path + "/"}, err
}

// Lake is a lake as it was found.
type Lake struct {
	Name string
	// Binding is where it is now. The id is empty if it has not been created.
	Binding
	Condition catalog.Health
	Chain     catalog.Chain

	// inCatalog and inFolder are what the two have recorded, if anything.
	inCatalog, inFolder *Binding
	// empty is set for a lake without tables. It is worked out only where a check depends on it.
	empty bool
	// own lists the tables that this workspace loads from its cursors, and others those of other workspaces.
	own    Loader
	others []Loader
}

// Inspect reads a lake's state, and looks up some snapshots in it. It writes nothing.
func (l *Lakes) Inspect(ctx context.Context, name string, snapshots []jobs.Snapshot) (Lake, error) {
	found, instance := Lake{Name: name}, ""
	config := l.Settings.Lakes[name]
	err := l.ReadCatalog(ctx, name, func(c *catalog.Catalog) (err error) {
		if found.ID, _, err = c.Identity(ctx); err != nil {
			return err
		}
		if found.Condition, err = c.Check(ctx); err != nil {
			return err
		}
		if instance, err = c.Instance(ctx); err != nil {
			return err
		}
		if found.Chain, err = c.Chain(ctx, snapshots); err != nil {
			return err
		}
		recorded, err := c.Binding(ctx)
		if err == nil {
			found.inCatalog, err = parseBinding([]byte(recorded), "the binding in millrace_format")
		}
		return err
	})
	found.Format, found.Catalog, found.Folder = format, catalogLocation(l.Settings, config.Catalog, instance), folderLocation(l.Settings, config)
	if err != nil || found.ID == "" {
		return found, err
	}
	if found.inFolder, err = l.readMarker(ctx, found); err != nil {
		return found, err
	}
	if found.inCatalog != nil {
		found.Catalog = found.Catalog.withAddressesOf(found.inCatalog.Catalog)
	}
	found.own = Loader{Workspace: l.Settings.Workspace, Storage: folderLocation(l.Settings, settings.Lake{Storage: settings.DefaultStorage})}
	if found.inCatalog == nil || found.CheckWritable() == nil && len(found.inCatalog.Loaders) == 0 {
		return found, nil
	}
	tables, err := l.Tables(ctx, name)
	found.empty = err == nil && len(tables) == 0
	found.splitLoaders(tables)
	return found, err
}

func (l *Lakes) readMarker(ctx context.Context, found Lake) (*Binding, error) {
	folder, err := l.Folder(ctx, found.Name)
	if err != nil {
		return nil, err
	}
	data, err := folder.Get(ctx, MarkerPrefix+found.ID)
	if err != nil && !errors.Is(err, storage.ErrNotFound) {
		return nil, err
	}
	return parseBinding(data, folder.Prefix+MarkerPrefix+found.ID)
}

// parseBinding returns nil for no text, since a marker file of format 1 is empty.
func parseBinding(data []byte, name string) (*Binding, error) {
	if len(data) == 0 {
		return nil, nil
	}
	binding := &Binding{}
	return binding, decode(data, name, binding)
}

// HasTables reports whether any lake has a table, even one that Millrace has not set up.
func (l *Lakes) HasTables(ctx context.Context) (bool, error) {
	for _, name := range l.Names() {
		if tables, err := l.Tables(ctx, name); err != nil || len(tables) > 0 {
			return len(tables) > 0, err
		}
	}
	return false, nil
}

// CheckWritable returns an error if the catalog or the folder is a copy, or if they do not belong together.
func (f Lake) CheckWritable() error {
	refuse := func(format string, args ...any) error {
		return diagnostic.NotOwner.New(fmt.Sprintf("the lake %s can only be read here: ", f.Name)+fmt.Sprintf(format, args...)).
			WithFixf("write from the original, or give the copy a storage and a catalog of its own; if this one is to replace the original, "+TakeOver, diagnostic.TakeOver.Action()).WithoutRetry()
	}
	for _, recorded := range []*Binding{f.inFolder, f.inCatalog} {
		switch {
		case recorded == nil, recorded.Catalog.sameInWorkspace(f.Catalog) && recorded.Folder.sameInWorkspace(f.Folder):
		case !recorded.Catalog.is(f.Catalog):
			return refuse("its folder %s belongs to the catalog %s, and %s is a copy of that", f.Folder, recorded.Catalog, f.Catalog)
		case !recorded.Folder.is(f.Folder) && !f.empty:
			return refuse("its catalog %s keeps its files in %s, and not in %s", f.Catalog, recorded.Folder, f.Folder)
		}
	}
	if f.inCatalog != nil && f.inFolder == nil && !f.empty {
		return refuse("its folder %s lacks the marker file %s, so it is not the one that its catalog has written", f.Folder, MarkerPrefix+f.ID)
	}
	return nil
}

// StillBound reports whether the lake's folder still has the binding that an owner recorded, wherever the lake now is.
func (f Lake) StillBound(recorded Binding) bool {
	return f.inFolder != nil && recorded.ID == f.ID && f.inFolder.Catalog.is(recorded.Catalog) && f.inFolder.Folder.is(recorded.Folder)
}

// Replaces reports whether the catalog is at the location of a recorded one. Two machines can have
// the same path, so for a SQLite file outside a self-contained workspace that is only likely.
func (f Lake) Replaces(recorded Binding) (likely, surely bool) {
	contained := recorded.Catalog.sameInWorkspace(f.Catalog) && recorded.Folder.sameInWorkspace(f.Folder)
	likely = contained || recorded.Catalog.is(f.Catalog)
	return likely, contained || likely && f.IsOnServer()
}

// IsOnServer reports whether the catalog is in Postgres.
func (f Lake) IsOnServer() bool { return f.Catalog.isPostgres() }

// Repair migrates a lake's catalog and restores its SQL triggers. The caller must own it.
func (l *Lakes) Repair(ctx context.Context, name string) error {
	return l.ReadCatalog(ctx, name, func(c *catalog.Catalog) error {
		return c.SetUp(ctx, func(context.Context) error { return errors.New("the catalog has been emptied") })
	})
}

// Bind records where a lake now is. The folder comes first, since that is what stops an earlier owner.
func (l *Lakes) Bind(ctx context.Context, f Lake) error {
	if f.ID == "" {
		return nil
	}
	if f.inFolder == nil || !f.inFolder.Same(f.Binding) {
		folder, err := l.Folder(ctx, f.Name)
		if err == nil {
			err = folder.WriteJSON(ctx, MarkerPrefix+f.ID, f.Binding)
		}
		if err != nil {
			return fmt.Errorf("write the marker file of the lake %s: %w", f.Name, err)
		}
	}
	if f.Loaders = f.loaders(); f.inCatalog != nil && f.inCatalog.Same(f.Binding) {
		return nil
	}
	data, err := json.Marshal(f.Binding)
	if err != nil {
		return err
	}
	return l.ReadCatalog(ctx, f.Name, func(c *catalog.Catalog) error { return c.Bind(ctx, string(data)) })
}

// Same reports whether recording one binding in the place of the other would change nothing that counts.
func (b Binding) Same(other Binding) bool {
	b.Catalog.Addresses = slices.Sorted(slices.Values(b.Catalog.Addresses))
	other.Catalog.Addresses = slices.Sorted(slices.Values(other.Catalog.Addresses))
	// The order of the loaders depends on which workspace wrote them.
	byStorage := func(a, b Loader) int {
		return strings.Compare(a.Workspace+a.Storage.String(), b.Workspace+b.Storage.String())
	}
	b.Loaders, other.Loaders = slices.SortedFunc(slices.Values(b.Loaders), byStorage), slices.SortedFunc(slices.Values(other.Loaders), byStorage)
	return reflect.DeepEqual(b, other)
}

// Damage describes what Repair would restore, or is empty.
func (f Lake) Damage() string {
	if len(f.Condition.Damaged) == 0 {
		return ""
	}
	return fmt.Sprintf("the catalog of the lake %s lacks %s, which idempotent writes depend on", f.Name, strings.Join(f.Condition.Damaged, ", "))
}
