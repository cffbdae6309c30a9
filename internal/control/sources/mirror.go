package sources

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/pkg/triggers"
)

// Mirror reaches the source table of a CDC mirror, apart from its trigger's stream.
type Mirror struct {
	adapter    cdc.Adapter
	subscriber cdc.Subscriber
	resource   triggers.Spec
	mask       secrets.Mask
}

// OpenMirror reads the trigger's resource, and connects to nothing.
func OpenMirror(ctx context.Context, store values.Store, d *deploy.Deployment, t deploy.Trigger) (m *Mirror, err error) {
	m = &Mirror{adapter: kinds.All[t.Kind].CDC, subscriber: subscriberOf(d, t, t.Name)}
	view := values.View{Store: store, Deployment: d, Mask: &m.mask}
	if m.resource, err = view.Resource(ctx, t.Resource); err == nil {
		m.subscriber.File, err = view.Resolve(ctx, m.subscriber.File)
	}
	return m, m.masked(err)
}

// Copy writes the source table as it is now to files in dir.
func (m *Mirror) Copy(ctx context.Context, dir string) (cdc.TableCopy, error) {
	copied, err := m.adapter.CopyTable(ctx, m.subscriber, m.resource, folderStore(dir))
	return copied, m.masked(err)
}

// HasUnread reports whether the slot may hold changes of the table. It fails while a stream reads the slot.
func (m *Mirror) HasUnread(ctx context.Context) (bool, error) {
	unread, err := m.adapter.HasUnread(ctx, m.subscriber, m.resource)
	return unread, m.masked(err)
}

func (m *Mirror) masked(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(m.mask.Text(err.Error()))
}

// folderStore keeps parts in a folder, and names each by its path.
type folderStore string

func (dir folderStore) Store(_ context.Context, part io.Reader) (string, error) {
	file, err := os.CreateTemp(string(dir), "part-")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(file, part)
	return file.Name(), errors.Join(err, file.Close())
}
