package cli

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/api"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/settings"
)

func (a *app) ducklakeCommand() *cobra.Command {
	return group("ducklake", "See the lakes", later("snapshots"), later("restore"), later("maintain"), later("verify"),
		a.command("list", "List the lakes", "millrace ducklake list", cobra.NoArgs, func([]string) error {
			names, err := look(a, a.settings,
				func(s *settings.Settings) ([]string, error) { return slices.Sorted(maps.Keys(s.Lakes)), nil },
				func(t target) ([]string, error) { return t.Lakes(a.ctx) })
			if err != nil {
				return err
			}
			return a.report(names, "%s", strings.Join(names, "\n"))
		}),
		a.command("attach [lake]", "Print the SQL with which a stock DuckDB reads a lake", `duckdb -cmd "$(millrace ducklake attach)"`,
			cobra.MaximumNArgs(1), func(args []string) error {
				lake := cmp.Or(optional(args), settings.DefaultLake)
				attach, err := look(a, a.settings,
					func(s *settings.Settings) (api.Attach, error) {
						sql, err := engine.AttachSQL(s, lake)
						return api.Attach{Lake: lake, SQL: sql}, err
					},
					func(t target) (api.Attach, error) { return t.Attach(a.ctx, lake) })
				if err != nil {
					return err
				}
				return a.report(attach, "%s", strings.TrimSpace(attach.SQL))
			}))
}
