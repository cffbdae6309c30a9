package landing

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Marker says that a run has written some content to an object. It is stored before the object is, and the leader deletes it once
// a checkpoint or a success has named that version. So what a crashed run left is told from another program's file by its content.
type Marker struct {
	// Name is the marker's own, in its folder. Its body is the object's URI.
	Name    string
	Content string
	At      time.Time
}

// Markers holds the markers of all objects.
type Markers map[string][]Marker

// Of gives those of one object.
func (m Markers) Of(object assets.Asset) []Marker { return m[markerPrefix(object)] }

func markerPrefix(object assets.Asset) string {
	sum := sha256.New()
	_, _ = io.WriteString(sum, object.String())
	return contentOf(sum)
}

// mark puts all that a reader needs in the name, so that one listing gives it.
func (s Storage) mark(ctx context.Context, version jobs.Version) error {
	name := fmt.Sprintf("%s-%s-%x", markerPrefix(version.Asset), version.Content, version.At.UnixNano())
	return s.Folders.Unconfirmed.Write(ctx, name, []byte(version.Asset.String()))
}

// Markers lists the markers.
func (s Storage) Markers(ctx context.Context) (Markers, error) {
	found, err := s.Folders.Unconfirmed.List(ctx, "")
	markers := Markers{}
	for _, info := range found {
		object, rest, _ := strings.Cut(info.Key, "-")
		content, at, _ := strings.Cut(rest, "-")
		if nanoseconds, err := strconv.ParseInt(at, 16, 64); err == nil {
			markers[object] = append(markers[object], Marker{Name: info.Key, Content: content, At: time.Unix(0, nanoseconds)})
		}
	}
	return markers, err
}
