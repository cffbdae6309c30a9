package analysis

import (
	"context"
	"sync"

	"github.com/millrace/millrace/internal/compile/columns"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/storage"
)

// registeredTypes asks all the schema registries at once. Where the stored values cannot be opened, they count as registries that do not answer.
func registeredTypes(ctx context.Context, d, trusted *deploy.Deployment, s *settings.Settings) columns.RegisteredTypes {
	open := sync.OnceValues(func() (values.Store, error) {
		keys, err := secrets.Load(s.KeyFile())
		if err != nil {
			return values.Store{}, err
		}
		folders, err := storage.NewSet(s).SystemFolders(ctx)
		return values.Store{Folder: folders.Values, Keys: keys, Configured: s.Variables}, err
	})
	types := columns.RegisteredTypes{}
	var asking sync.WaitGroup
	for _, script := range d.NodesIn("") {
		if script.Language != deploy.DuckDB || !values.MayHaveRegistry(d, script) {
			continue
		}
		found := new(values.RegisteredType)
		types[script.Path] = found
		asking.Go(func() {
			if store, err := open(); err != nil {
				*found = values.RegisteredType{Guessed: true, Err: err}
			} else {
				*found = values.View{Store: store, Deployment: trusted}.RegisteredTypeIn(ctx, d, script.Path, nil)
			}
		})
	}
	asking.Wait()
	return types
}
