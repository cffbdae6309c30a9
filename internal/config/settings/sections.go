package settings

import (
	"fmt"
	"maps"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/config/yamltext"
	"github.com/millrace/millrace/pkg/assets"
)

// reservedFolder is where Millrace keeps its own objects in the default storage.
const reservedFolder = "_millrace"

// safeName fits in a NATS subject, a stream name, a route and a URI.
var safeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)

const longestName = 50

func (r *reader) read(content []byte) {
	root, fault := yamltext.Parse(content)
	if fault != nil {
		r.fail(fault.Line, fault.Message, fault.Fix)
		return
	}
	s := r.settings
	valid := r.mapping(value{node: root, line: 1}, fields{
		"workspace": func(v value) {
			s.Workspace = r.text(v)
			r.checkName(v, "workspace", s.Workspace)
		},
		"reads_trigger": func(v value) { s.ReadsTrigger = r.boolean(v) },
		"storages":      func(v value) { r.entries(v, r.storage) },
		"lakes":         func(v value) { r.entries(v, r.lake) },
		"datatables":    func(v value) { r.databases(v, s.DataTables) },
		"warehouses":    func(v value) { r.databases(v, s.Warehouses) },
		"variables": func(v value) {
			r.entries(v, func(path string, v value) { s.Variables[path] = r.text(v) })
		},
		"history": func(v value) { r.mapping(v, fields{"url": r.into(&s.History, r.databaseOrFile)}) },
		"retention": func(v value) {
			r.mapping(v, fields{
				"runs":      func(v value) { s.Retention.Runs = r.duration(v) },
				"snapshots": func(v value) { s.Retention.Snapshots = r.duration(v) },
				"files":     func(v value) { s.Retention.Files = r.duration(v) },
			})
		},
		"limits":  r.limits,
		"lineage": r.lineage,
		"upkeep":  r.maintenance,
		"alerts":  func(v value) { r.list(v, r.alert) },
		"email":   r.email,
	})
	if valid {
		r.checkLakes()
	}
}

func (r *reader) checkName(v value, what, name string) {
	if !safeName.MatchString(name) || len(name) > longestName {
		r.fail(v.line, fmt.Sprintf("%q cannot be the name of a %s", name, what),
			fmt.Sprintf("use up to %d letters, digits, - and _, starting with a letter or a digit", longestName))
	}
}

// folder returns a folder inside a storage, with no slash at either end.
func (r *reader) folder(v value) string {
	text := r.text(v)
	if strings.Contains(text, "://") || slices.Contains(strings.Split(text, "/"), "..") {
		r.fail(v.line, v.name+" must be a folder inside its storage", "write it like raw/orders")
	}
	return path.Clean("/" + text)[1:]
}

func (r *reader) httpURL(v value) string {
	text := r.text(v)
	if u, err := url.Parse(text); text != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		r.fail(v.line, v.name+" is not an HTTP URL", "start it with https:// or http://")
	}
	return strings.TrimSuffix(text, "/")
}

func (r *reader) lake(name string, v value) {
	r.checkName(v, "lake", name)
	lake := r.settings.defaultLake(name)
	r.mapping(v, fields{
		"catalog": r.into(&lake.Catalog, r.databaseOrFile),
		"storage": r.into(&lake.Storage, r.nonEmpty),
		"path":    r.into(&lake.Path, r.folder),
	})
	r.settings.Lakes[name], r.lakeLines[name] = lake, v.line
}

func (r *reader) databases(v value, into map[string]Database) {
	r.entries(v, func(name string, v value) {
		r.checkName(v, "database", name)
		r.mapping(v, fields{"url": func(v value) {
			text := r.text(v)
			if !IsPostgres(text) {
				r.fail(v.line, v.name+" is not a Postgres URL", "write it like postgres://user@host/database")
			}
			into[name] = Database{URL: text}
		}}, "url")
	})
}

func (r *reader) alert(v value) {
	events := []string{"failed", "blocked", "stale", "recovered"}
	var alert Alert
	event := func(v value) {
		if alert.On = append(alert.On, r.text(v)); !slices.Contains(events, r.text(v)) {
			r.fail(v.line, fmt.Sprintf("unknown alert event %q", r.text(v)), "choose from "+strings.Join(events, ", "))
		}
	}
	r.mapping(v, fields{"on": func(v value) { r.list(v, event) }, "webhook": r.into(&alert.Webhook, r.exactURL)}, "webhook")
	if alert.On == nil {
		alert.On = events
	}
	r.settings.Alerts = append(r.settings.Alerts, alert)
}

// exactURL keeps a slash at the end, which may matter to a receiver.
func (r *reader) exactURL(v value) string {
	r.httpURL(v)
	return r.nonEmpty(v)
}

func (r *reader) lineage(v value) {
	l := &r.settings.Lineage
	r.mapping(v, fields{"url": r.into(&l.URL, r.exactURL), "api_key": r.into(&l.APIKey, r.text), "namespace": r.into(&l.Namespace, r.text)}, "url")
	if parsed, err := url.Parse(l.URL); err == nil && parsed.Host != "" && strings.Trim(parsed.Path, "/") == "" {
		l.URL = parsed.JoinPath("api/v1/lineage").String()
	}
}

func (r *reader) limits(v value) {
	l := &r.settings.Limits
	r.mapping(v, fields{
		"engine_memory": func(v value) { l.EngineMemory = r.size(v, 128<<20) },
		"upload":        func(v value) { l.Upload = r.size(v, 1<<20) },
		"requests_per_second": func(v value) {
			count, err := strconv.ParseUint(r.text(v), 10, 24)
			if l.RequestsPerSecond = int(count); err != nil || count == 0 {
				r.fail(v.line, fmt.Sprintf("%s is %q", v.name, r.text(v)), "write a whole number from 1 to 16000000")
			}
		},
	})
}

func (r *reader) size(v value, least int64) int64 {
	size, ok := yamltext.Size(r.text(v))
	if !ok || size < least {
		r.fail(v.line, fmt.Sprintf("%s is %q", v.name, r.text(v)), fmt.Sprintf("write a size of at least %dMiB, such as 2GiB", least>>20))
	}
	return size
}

func (r *reader) maintenance(v value) {
	r.mapping(v, fields{
		"enabled": func(v value) { r.settings.Maintenance.Manual = !r.boolean(v) },
		"tag": func(v value) {
			r.settings.Maintenance.Tag = r.text(v)
			if err := assets.CheckTag(r.settings.Maintenance.Tag); err != nil {
				r.fail(v.line, fmt.Sprintf("%s: %v", v.name, err), "name a tag that a worker serves")
			}
		},
	})
}

func (r *reader) email(v value) {
	r.mapping(v, fields{"listen": func(v value) {
		r.settings.Email.Listen = r.text(v)
		if _, _, err := net.SplitHostPort(r.settings.Email.Listen); err != nil {
			r.fail(v.line, v.name+" is not an address", "write it as host:port")
		}
	}}, "listen")
}

// checkLakes keeps each lake's folder and catalog to itself. Cleaning up a lake deletes the files
// in its folder that it does not know, so sharing one would lose data.
func (r *reader) checkLakes() {
	s := r.settings
	reserved := s.Storages[DefaultStorage].CanonicalPath(reservedFolder)
	names := slices.Sorted(maps.Keys(s.Lakes))
	for i, name := range names {
		lake, line := s.Lakes[name], r.lakeLines[name]
		storage, ok := s.Storages[lake.Storage]
		if !ok {
			fix := "add it under storages:"
			if nearest, ok := spelling.Nearest(lake.Storage, slices.Collect(maps.Keys(s.Storages))); ok {
				fix = fmt.Sprintf("did you mean %q? Otherwise %s", nearest, fix)
			}
			r.fail(line, fmt.Sprintf("the lake %s uses the storage %q, which is not configured", name, lake.Storage), fix)
			continue
		}
		folder := storage.CanonicalPath(lake.Path)
		if overlap(folder, reserved) {
			r.fail(line, fmt.Sprintf("the path of the lake %s overlaps %s/, where Millrace keeps its own files", name, reservedFolder),
				"give the lake a folder of its own, such as path: lake/"+name)
		}
		for _, otherName := range names[:i] {
			other, later := s.Lakes[otherName], max(line, r.lakeLines[otherName])
			if overlap(folder, s.Storages[other.Storage].CanonicalPath(other.Path)) {
				r.fail(later, fmt.Sprintf("the paths of the lakes %s and %s overlap", otherName, name), "give each lake a folder that is not inside the other's")
			}
			if lake.Catalog == other.Catalog {
				r.fail(later, fmt.Sprintf("the lakes %s and %s have the same catalog", otherName, name), "give each lake a database or a file of its own")
			}
		}
	}
}

func overlap(a, b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) }
