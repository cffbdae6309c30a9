package cli

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/workspace"
)

//go:embed templates
var templates embed.FS

const starterFolder = "starter"

// created lists new files, relative to Dir.
type created struct {
	Dir    string   `json:"dir"`
	Folder string   `json:"folder"`
	Files  []string `json:"files"`
}

func (a *app) initCommand() *cobra.Command {
	return a.command("init [dir]", "Make a workspace with a starter pipeline", "millrace init demo", cobra.MaximumNArgs(1), func(args []string) error {
		dir := optional(args)
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(a.dir, dir)
		}
		files := map[string][]byte{}
		err := fs.WalkDir(templates, "templates/starter", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files[strings.TrimPrefix(name, "templates/starter/")], err = templates.ReadFile(name)
			}
			return err
		})
		if err != nil {
			return err
		}
		// A Windmill workspace keeps its own marker.
		if _, err := os.Stat(filepath.Join(dir, "wmill.yaml")); err == nil {
			delete(files, "wmill.yaml")
		}
		names, err := create(dir, files)
		if err != nil {
			return err
		}
		enter := ""
		if dir != "." {
			enter = fmt.Sprintf("  cd %s\n", shellWord(dir))
		}
		return a.report(created{Dir: dir, Folder: starterFolder, Files: names},
			"Made a workspace with the pipeline f/%s. Try:\n\n%s  millrace pipeline run %[1]s\n  millrace query \"FROM daily_sales\"", starterFolder, enter)
	})
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// create writes all the files, or none if any of them exists.
func create(dir string, files map[string][]byte) ([]string, error) {
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			return nil, cmp.Or(err, fmt.Errorf("%s exists already, so nothing was written", filepath.Join(dir, name)))
		}
	}
	for _, name := range names {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, files[name], 0o644)); err != nil {
			return nil, err
		}
	}
	return names, nil
}

var (
	suffixes = map[deploy.Language]string{
		deploy.DuckDB: ".duckdb.sql", deploy.Python: ".py", deploy.TypeScript: ".bun.ts", deploy.PostgreSQL: ".pg.sql", deploy.Bash: ".sh",
	}
	languageAliases = map[string]deploy.Language{
		"sql": deploy.DuckDB, "python": deploy.Python, "typescript": deploy.TypeScript, "ts": deploy.TypeScript, "postgres": deploy.PostgreSQL,
	}
	scriptPath = regexp.MustCompile(`^[fug](/[\pL\pN_][\pL\pN_-]*){2,}$`)
)

func (a *app) scriptNewCommand() *cobra.Command {
	var metadata struct {
		Summary     string `yaml:"summary,omitempty"`
		Description string `yaml:"description,omitempty"`
	}
	c := a.command("new <path> <language>", "Make a starter node in duckdb, python3, bun, postgresql or bash", "millrace script new f/shop/orders duckdb",
		cobra.ExactArgs(2), func(args []string) error {
			script, language := args[0], cmp.Or(languageAliases[args[1]], deploy.Language(args[1]))
			if !scriptPath.MatchString(script) {
				return program.Usagef("%q is not a script's path", script).WithFix("write f/<folder>/<name> with letters, digits, _ and -, and no suffix")
			}
			source, err := templates.ReadFile("templates/scripts/" + string(language) + ".tmpl")
			if err != nil || suffixes[language] == "" {
				return program.Usagef("%q is not a language of Millrace", args[1]).WithFix("use duckdb, python3, bun, postgresql or bash")
			}
			file, name := script+suffixes[language], strings.ToLower(strings.ReplaceAll(path.Base(script), "-", "_"))
			files := map[string][]byte{file: []byte(strings.ReplaceAll(string(source), "{{.}}", name))}
			if metadata.Summary != "" || metadata.Description != "" {
				if files[script+".script.yaml"], err = yaml.Marshal(metadata); err != nil {
					return err
				}
			}
			root, err := a.rootForNewScript(script)
			if err != nil {
				return err
			}
			names, err := create(root, files)
			if err != nil {
				return err
			}
			return a.report(created{Dir: root, Folder: strings.TrimPrefix(path.Dir(script), "f/"), Files: names}, "Made %s", file)
		})
	c.Flags().StringVar(&metadata.Summary, "summary", "", "a one-line summary, kept in the script's .script.yaml")
	c.Flags().StringVar(&metadata.Description, "description", "", "a longer description")
	return c
}

// rootForNewScript is the workspace's root, if no script in any language has the path yet.
func (a *app) rootForNewScript(script string) (string, error) {
	files, err := a.files()
	if err != nil {
		return "", err
	}
	for name := range files {
		if stem, isScript := workspace.CutScriptSuffix(name); isScript && stem == script {
			return "", fmt.Errorf("%s exists already, so nothing was written", name)
		}
	}
	return a.root()
}
