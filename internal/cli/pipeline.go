package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/local"
	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func (a *app) listCommand() *cobra.Command {
	return a.command("list", "List the pipelines", "millrace pipeline list", cobra.NoArgs, func([]string) error {
		folders, err := localOrRemote(a, a.compile,
			func(d *deploy.Deployment) ([]api.Folder, error) {
				return append([]api.Folder{}, d.Folders()...), nil
			},
			func(t target) ([]api.Folder, error) { return t.Pipelines(a.ctx) })
		if err != nil {
			return err
		}
		var rows [][]string
		for _, folder := range folders {
			rows = append(rows, []string{folder.Name, fmt.Sprint(folder.Nodes)})
		}
		return a.reportTable(folders, "There is no pipeline here. `millrace init` makes a starter.", rows, "FOLDER", "NODES")
	})
}

func (a *app) showCommand() *cobra.Command {
	return a.command("show <folder>", "Draw a pipeline; --json has Windmill's shape", "millrace pipeline show shop", cobra.ExactArgs(1), func(args []string) error {
		graph, err := localOrRemote(a, a.readTree,
			func(w tree) (api.Graph, error) { return analysis.Draw(a.ctx, w.Deployment, w.settings, args[0]) },
			func(t target) (api.Graph, error) { return t.Graph(a.ctx, args[0]) })
		if err != nil {
			return err
		}
		a.printProblems(graph.Problems)
		return a.report(graph.Graph, "%s", printable(strings.TrimSuffix(graph.Tree, "\n")))
	})
}

type checkView struct {
	OK       bool                    `json:"ok"`
	Nodes    int                     `json:"nodes"`
	Problems []diagnostic.Diagnostic `json:"problems"`
	// Unbound counts the SQL nodes whose queries could not be bound. Notes say why, and when deferred tests run.
	Unbound int      `json:"unbound"`
	Notes   []string `json:"notes"`
}

func (a *app) checkCommand() *cobra.Command {
	return a.command("check [folder]", "Find the mistakes in the working tree, and run nothing", "millrace pipeline check", cobra.MaximumNArgs(1), func(args []string) error {
		view, err := localOrRemote(a, a.readTree,
			func(w tree) (checkView, error) { return a.bindAndCheck(w, optional(args)) },
			func(t target) (checkView, error) { return a.checkOnFleet(t, optional(args)) })
		if err != nil {
			return err
		}
		view.Problems = append([]diagnostic.Diagnostic{}, view.Problems...)
		errors := len(slices.DeleteFunc(slices.Clone(view.Problems), func(p diagnostic.Diagnostic) bool { return !p.IsError() }))
		view.OK = errors == 0
		a.printProblems(view.Problems)
		for _, note := range view.Notes {
			a.say("note: %s", oneLine(note))
		}
		summary := fmt.Sprintf("%s: %s, %s", count(view.Nodes, "node"), count(errors, "error"), count(len(view.Problems)-errors, "warning"))
		if view.Unbound > 0 {
			summary += fmt.Sprintf("; %s could not be bound", count(view.Unbound, "node"))
		}
		err = a.report(view, "%s", summary)
		if err == nil && !view.OK {
			return program.ErrReported
		}
		return err
	})
}

func (a *app) bindAndCheck(w tree, folder string) (checkView, error) {
	d := w.Deployment
	bound, err := analysis.All(a.ctx, d, w.settings)
	if err != nil {
		return checkView{}, err
	}
	view, err := check(d, folder, append(bound.Problems, analysis.MissingTables(a.ctx, d, w.settings)...), bound.Unbound)
	if err != nil || !local.WasHosted(w.settings) {
		return view, err
	}
	// Only the event log knows which scripts have state. The other findings hold without it.
	if err := a.withTarget(hostOptions{}, func(t target) error {
		checked, err := t.Deploy(a.ctx, api.DeployRequest{Files: d.Files, CheckOnly: true, Partial: true})
		view.Problems = append(view.Problems, slices.DeleteFunc(checked.Problems, func(p diagnostic.Diagnostic) bool { return p.Code != diagnostic.Orphans })...)
		return err
	}); err != nil {
		view.Notes = append(view.Notes, "orphaned state was not looked for: "+err.Error())
	}
	return view, a.ctx.Err()
}

// check picks what bears on a folder from the findings on the whole workspace.
func check(d *deploy.Deployment, folder string, problems []diagnostic.Diagnostic, unbound map[string]string) (checkView, error) {
	view := checkView{Problems: append(deploy.ProblemsIn(problems, folder), analysis.BrokenReaders(d, folder, problems)...), Notes: []string{}}
	for _, node := range d.NodesIn(folder) {
		view.Nodes++
		if reason := unbound[node.Path]; reason != "" {
			view.Unbound, view.Notes = view.Unbound+1, append(view.Notes, fmt.Sprintf("%s was not bound: %s", node.File, reason))
		}
		if deferred := d.DescribeDeferredTests(node); deferred != "" {
			view.Notes = append(view.Notes, deferred)
		}
	}
	if err := d.CheckFolder(folder); err != nil && folder != "" && len(view.Problems) == 0 {
		return view, diagnostic.Usage.Wrap(err)
	}
	return view, nil
}

// checkOnFleet checks the working tree against the fleet's lakes and storages.
func (a *app) checkOnFleet(t target, folder string) (checkView, error) {
	files, err := a.files()
	if err != nil {
		return checkView{}, err
	}
	checked, err := t.Deploy(a.ctx, api.DeployRequest{Files: files, CheckOnly: true})
	if err != nil {
		return checkView{}, err
	}
	// Which scripts are nodes does not depend on the settings, which only the fleet has.
	d := deploy.Compile(files, &settings.Settings{})
	return check(d, folder, checked.Problems, checked.Unbound)
}

const docsFile = "PIPELINE.md"

func (a *app) docsCommand() *cobra.Command {
	return a.command("docs <folder>", "Describe a pipeline in Markdown; locally, also as "+docsFile+" in its folder", "millrace pipeline docs shop",
		cobra.ExactArgs(1), func(args []string) error {
			docs, err := localOrRemote(a, a.readTree,
				func(w tree) (api.Docs, error) { return a.writeDocs(w, args[0]) },
				func(t target) (api.Docs, error) { return t.Docs(a.ctx, args[0]) })
			if err != nil {
				return err
			}
			return a.report(docs, "%s", printable(docs.Markdown))
		})
}

func (a *app) writeDocs(w tree, folder string) (api.Docs, error) {
	docs, err := analysis.Document(a.ctx, w.Deployment, w.settings, folder)
	if err != nil {
		return docs, err
	}
	root, err := a.root()
	if err != nil {
		return docs, err
	}
	file := filepath.Join(docs.Folder, docsFile)
	if err := os.WriteFile(filepath.Join(root, file), []byte(docs.Markdown), 0o644); err != nil {
		return docs, err
	}
	a.say("Wrote %s.", file)
	return docs, nil
}

func (a *app) statusCommand() *cobra.Command {
	return a.targetCommand("status <folder>", "Say why anything is stale or waiting; exit 1 if something is stale or blocked",
		"millrace pipeline status shop", cobra.ExactArgs(1), hostOptions{}, func(t target, args []string) error {
			files, err := a.workingTree(t)
			if err != nil {
				return err
			}
			stop := a.explainWait()
			status, err := t.Status(a.ctx, api.StatusRequest{Folder: args[0], Files: files})
			stop()
			if err == nil {
				err = a.printStatus(status)
			}
			if err == nil && !status.OK {
				return program.ErrReported
			}
			return err
		})
}

func (a *app) printStatus(status api.Status) error {
	var rows [][]string
	for _, entry := range status.Assets {
		asset, changed := "-", "never"
		if entry.Asset != nil {
			asset = entry.Asset.String()
		}
		if entry.LastChange != nil {
			changed = entry.LastChange.Local().Format(time.DateTime)
		}
		details := slices.Clone(entry.Reasons)
		for _, awaited := range entry.WaitingOn {
			details = append(details, "waits for "+awaited)
		}
		if p := entry.Partitions; p != nil {
			details = append(details, count(p.Materialized, "partition")+someKeys("missing", p.Missing)+someKeys("stale", p.Stale))
		}
		details = append(details, entry.Notes...)
		if run := "run `" + entry.Fix + "`"; entry.Fix != "" && !strings.Contains(strings.Join(details, "; "), run) {
			details = append(details, run)
		}
		rows = append(rows, []string{asset, entry.Script, entry.State, changed, strings.Join(details, "; ")})
	}
	return a.reportTable(status, "", rows, "ASSET", "NODE", "STATE", "CHANGED", "DETAIL")
}

func someKeys(what string, keys []string) string {
	const shown = 3
	switch {
	case len(keys) == 0:
		return ""
	case len(keys) > shown:
		keys = []string{keys[0], keys[1], fmt.Sprintf("%d more", len(keys)-shown), keys[len(keys)-1]}
	}
	return fmt.Sprintf(", %s: %s", what, strings.Join(keys, ", "))
}
