package leader

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/events"
)

// Installation says where each lake and storage is, without any credential.
// Two programs may work together only if theirs are equal.
type Installation map[string]string

// Describe returns the installation that the settings describe on this host.
func Describe(s *settings.Settings) Installation {
	// A worker of another version may not know the lakes' format, or report what the log needs.
	described := Installation{"the log's format": strconv.Itoa(events.RecordFormat)}
	for name, storage := range s.Storages {
		described["storage "+name] = storage.String()
	}
	host, _ := os.Hostname()
	for name, lake := range s.Lakes {
		// A file's locks do not reach another host.
		catalog := fmt.Sprintf("the file %s on %s", lake.Catalog, host)
		if settings.IsPostgres(lake.Catalog) {
			catalog = "a Postgres database"
			if parsed, err := url.Parse(lake.Catalog); err == nil {
				catalog = "postgres://" + parsed.Host + parsed.Path
			}
		}
		described["lake "+name] = fmt.Sprintf("%s, with files in %s/%s", catalog, lake.Storage, lake.Path)
	}
	return described
}

// Differences says how another installation departs from this one, which belongs to owner.
func (i Installation) Differences(other Installation, owner string) []string {
	all := maps.Clone(i)
	maps.Copy(all, other)
	describe := func(where string) string { return cmp.Or(where, "not configured") }
	var differences []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if i[name] != other[name] {
			differences = append(differences, fmt.Sprintf("%s is %s here, but %s for %s", name, describe(other[name]), describe(i[name]), owner))
		}
	}
	return differences
}
