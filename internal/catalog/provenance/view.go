package provenance

import "github.com/millrace/millrace/pkg/assets"

// View is what a stored view reads, directly or through other views.
type View struct {
	// Tables may be in any lake, and begin with the view itself.
	Tables []assets.Asset
	// Unversioned says that it also reads something else, such as a file, a data table or the clock.
	Unversioned bool
}
