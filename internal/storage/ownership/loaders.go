package ownership

import (
	"slices"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Loader records which workspace loads some tables of a lake from its cursors. Other cursors, or an earlier copy of these, would append the same rows again.
type Loader struct {
	Workspace string `json:"workspace"`
	// Storage is the default one, which holds the cursors.
	Storage Location       `json:"storage"`
	Tables  []assets.Asset `json:"tables"`
	// Position is where the log has the latest commit to one of them.
	Position uint64 `json:"position,omitempty"`
}

// splitLoaders separates this workspace's record from the others, and leaves out the tables that have been dropped.
func (f *Lake) splitLoaders(tables []assets.Asset) {
	portable := f.Catalog.InWorkspace != "" && f.Folder.InWorkspace != ""
	for _, l := range f.inCatalog.Loaders {
		l.Tables = slices.DeleteFunc(slices.Clone(l.Tables), func(table assets.Asset) bool { return !slices.Contains(tables, table) })
		switch {
		case len(l.Tables) == 0:
		case l.Workspace == f.own.Workspace && (l.Storage.is(f.own.Storage) || portable && l.Storage.sameInWorkspace(f.own.Storage)):
			f.own.Tables, f.own.Position = l.Tables, l.Position
		default:
			f.others = append(f.others, l)
		}
	}
}

// SetLoaded sets what Bind records for this workspace: the tables that it loads from its cursors, and the log position of a commit to one of them.
func (f *Lake) SetLoaded(tables []assets.Asset, position uint64) {
	f.own.Tables, f.own.Position = tables, max(f.own.Position, position)
}

// ForgetLoaders is part of taking over. Any other workspace records its tables again, unless this one has them by then.
func (f *Lake) ForgetLoaders() { f.others, f.own.Position = nil, 0 }

func (f Lake) loaders() []Loader {
	if len(f.own.Tables) == 0 {
		return f.others
	}
	return append(slices.Clip(f.others), f.own)
}

// CheckWrites refuses to write a table that another workspace loads from its cursors.
func (f Lake) CheckWrites(writes []assets.Asset) error {
	for _, other := range f.others {
		for _, table := range writes {
			if slices.Contains(other.Tables, table) {
				return diagnostic.NotOwner.Errorf("%s cannot be written from here: it is loaded with the cursors of the workspace %s in %s", table, other.Workspace, other.Storage).
					WithFixf("use a lake of your own, or share that storage and workspace id, so that one writes at a time; if this workspace is to replace that one, "+TakeOver+", and set its cursors", diagnostic.TakeOver.Action())
			}
		}
	}
	return nil
}

// CheckCursors refuses a log that ends before the recorded commit, since its cursors are then older than the tables.
func (f Lake) CheckCursors(position uint64, isFleet bool) error {
	if f.own.Position <= position {
		return nil
	}
	if isFleet {
		return diagnostic.NotOwner.Errorf("%s has been loaded further than the event log, which has lost its last records, so a run would append rows twice", f.own.Tables[0]).
			WithFix("stop the workers, start one dispatcher with --take-over, and run `millrace state set` for each extractor; set sync_interval to always on the NATS servers")
	}
	return diagnostic.NotOwner.Errorf("%s has been loaded further than the cursors in %s, which have been restored or deleted, so a run would append rows twice", f.own.Tables[0], f.own.Storage).
		WithFixf("put the newer .millrace/ and storage back, or restore the catalog from the same backup; or run %s, and then `millrace state set` for each extractor", diagnostic.TakeOver.Action())
}
