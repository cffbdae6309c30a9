// Package workspace reads Windmill's folder layout: first from disk into memory, then into
// scripts, schedules, triggers, variables and resources.
package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// maxDataFile is the size above which a file that is no workspace item is taken for data and left out.
	maxDataFile = 1 << 20
	// maxTotal bounds all the files, which travel in one request and are held in memory.
	maxTotal = 128 << 20
)

var (
	itemFolders    = []string{"f", "u", "g"}
	supportEntries = []string{"dependencies", "locks", "wmill.yaml", "wmill.yml"}
	rootMarkers    = []string{"wmill.yaml", "wmill.yml", "millrace.yaml", "millrace.yml", ".millrace/", "f/"}

	ignoredNames    = []string{"__pycache__", "node_modules", "Thumbs.db", "millrace.yaml", "millrace.yml"}
	ignoredSuffixes = []string{"~", "#", ".swp", ".swo", ".bak", ".orig", ".rej", ".tmp", ".pyc"}
)

// FindRoot returns the nearest folder at or above dir that is a workspace, or else dir, as an absolute path.
func FindRoot(dir string) (string, error) {
	start, err := filepath.Abs(dir)
	if err != nil {
		return "", fmt.Errorf("find the workspace: %w", err)
	}
	if info, err := os.Stat(start); err != nil {
		return "", fmt.Errorf("find the workspace: %w", err)
	} else if !info.IsDir() {
		return "", fmt.Errorf("find the workspace: %s is not a folder", dir)
	}
	for folder := start; ; folder = filepath.Dir(folder) {
		if isRoot(folder) {
			return folder, nil
		}
		if folder == filepath.Dir(folder) {
			return start, nil
		}
	}
}

func isRoot(folder string) bool {
	return slices.ContainsFunc(rootMarkers, func(marker string) bool {
		info, err := os.Stat(filepath.Join(folder, marker))
		return err == nil && info.IsDir() == strings.HasSuffix(marker, "/")
	})
}

// Read returns the files that belong in a deployment, by their slash-separated path from root.
func Read(root string) (map[string][]byte, error) {
	if _, err := os.Stat(root); err != nil {
		return nil, fmt.Errorf("read the workspace: %w", err)
	}
	c := collector{root: root, files: map[string][]byte{}}
	for _, name := range slices.Concat(itemFolders, supportEntries) {
		if err := c.collect(name, nil); err != nil {
			return nil, fmt.Errorf("read the workspace: %w", err)
		}
	}
	return c.files, nil
}

type collector struct {
	root  string
	files map[string][]byte
	total int64
}

// collect adds the file or folder at name. It follows links, except back into one of the parents.
func (c *collector) collect(name string, parents []fs.FileInfo) error {
	location := filepath.Join(c.root, filepath.FromSlash(name))
	info, err := os.Stat(location)
	if err != nil {
		return ignoreNotExist(err)
	}
	if info.Mode().IsRegular() && (info.Size() <= maxDataFile || isItemFile(name)) {
		if c.total += info.Size(); c.total > maxTotal {
			return diagnostic.LimitExceeded.Errorf("with %s, its files are over %d MiB", name, maxTotal>>20).WithFix("keep data in a storage, and not beside the scripts")
		}
		content, err := os.ReadFile(location)
		if err == nil {
			c.files[name] = content
		}
		return ignoreNotExist(err)
	}
	if !info.IsDir() || slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }) {
		return nil
	}
	entries, err := os.ReadDir(location)
	if err != nil {
		return ignoreNotExist(err)
	}
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == "pyvenv.cfg" }) {
		return nil // a Python environment, whatever it is called
	}
	for _, entry := range entries {
		if Ignored(entry.Name()) || dbtOutput.MatchString(path.Join(name, entry.Name())) {
			continue
		}
		if err := c.collect(path.Join(name, entry.Name()), append(parents, info)); err != nil {
			return err
		}
	}
	return nil
}

// ignoreNotExist ignores a missing file: editors replace files while they are being listed.
func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Ignored reports whether a file or folder with this base name is left out of the workspace.
func Ignored(name string) bool {
	return strings.HasPrefix(name, ".") || slices.Contains(ignoredNames, name) ||
		slices.ContainsFunc(ignoredSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// scriptSuffixes gives Windmill's name for each language. Longer suffixes come first.
var scriptSuffixes = []struct{ suffix, language string }{
	{".duckdb.sql", "duckdb"}, {".pg.sql", "postgresql"}, {".my.sql", "mysql"}, {".bq.sql", "bigquery"},
	{".sf.sql", "snowflake"}, {".ms.sql", "mssql"}, {".odb.sql", "oracledb"}, {".sql", "duckdb"},
	{".bun.ts", "bun"}, {".deno.ts", "deno"}, {".fetch.ts", "nativets"}, {".ts", defaultTypeScript},
	{".py", "python3"}, {".sh", "bash"}, {".go", "go"}, {".ps1", "powershell"}, {".php", "php"},
	{".rs", "rust"}, {".cs", "csharp"}, {".nu", "nu"}, {".java", "java"}, {".rb", "ruby"}, {".r", "rlang"},
	{".gql", "graphql"}, {".playbook.yml", "ansible"},
}

// defaultTypeScript stands for the runtime that wmill.yaml picks for a plain .ts file.
const defaultTypeScript = "defaultTs"

var (
	itemFile = regexp.MustCompile(`^(.+)\.(script|schedule|variable|resource|[a-z]+_trigger)\.(?:yaml|yml|json)$`)
	// A flow, an app, a dbt project or a resource owns these files, whatever they look like.
	ownedFile = regexp.MustCompile(`(?:\.|__)(?:flow|app|raw_app|dbt|fileset)/|\.resource\.file\.`)
	// A script of several files lives in <path>__mod/, and starts at the file named script.
	moduleEntry = regexp.MustCompile(`^(.+)__mod/script$`)
)

func inItemFolder(file string) bool {
	top, rest, _ := strings.Cut(file, "/")
	return rest != "" && slices.Contains(itemFolders, top)
}

// TriggerKind gives the kind that a trigger file's name has. It is empty for any other file.
func TriggerKind(file string) string {
	if parts := itemFile.FindStringSubmatch(file); parts != nil && strings.HasSuffix(parts[2], "_trigger") {
		return strings.TrimSuffix(parts[2], "_trigger")
	}
	return ""
}

// CutScriptSuffix returns a script file's name without the suffix that tells its language.
func CutScriptSuffix(file string) (stem string, ok bool) {
	stem, language := cutLanguage(file)
	return stem, language != ""
}

func cutLanguage(file string) (stem, language string) {
	for _, known := range scriptSuffixes {
		if stem, ok := strings.CutSuffix(file, known.suffix); ok {
			return stem, known.language
		}
	}
	return file, ""
}

// scriptAt returns the path and language of the script in file, or no language if it holds none.
func scriptAt(file string) (scriptPath, language string) {
	stem, language := cutLanguage(file)
	if entry := moduleEntry.FindStringSubmatch(stem); entry != nil {
		return entry[1], language
	}
	if strings.Contains(file, "__mod/") || strings.HasSuffix(file, ".d.ts") {
		return "", ""
	}
	return stem, language
}

// isItemFile reports whether a file is part of the workspace however large it is.
func isItemFile(file string) bool {
	_, language := cutLanguage(file)
	return language != "" || itemFile.MatchString(file) || path.Ext(file) == ".lock" || strings.Contains(file, ".resource.file.") ||
		strings.Contains(file, ".fileset/") || strings.Contains(file, "__dbt/") && path.Ext(file) == ".csv"
}
