package workspace

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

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
