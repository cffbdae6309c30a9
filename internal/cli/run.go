package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

type runFlags struct {
	api.RunRequest
	args, uploads []string
	slots         int
}

func (a *app) runCommand() *cobra.Command {
	var f runFlags
	c := a.command("run <folder>", "Run a folder's cascade and wait for it",
		"millrace pipeline run shop\n  millrace pipeline run shop --from orders --arg orders:since=2026-01-01\n  millrace pipeline run shop --upload prices=./prices.csv",
		cobra.ExactArgs(1), func(args []string) error {
			f.Folder = args[0]
			return a.startAndFollow(hostOptions{slots: f.slots, dryRun: f.DryRun, warmEngine: !f.DryRun && a.hasSQL(f.Folder)}, func(t target) (api.Accepted, error) { return a.requestRun(t, f) })
		})
	flags := c.Flags()
	flags.StringVar(&f.From, "from", "", "start at this node, and consider only its descendants")
	flags.StringArrayVar(&f.To, "to", nil, "run only what leads to this node or asset; repeats")
	flags.StringArrayVar(&f.args, "arg", nil, "`script:name=value`, where the value is JSON or else text; repeats")
	flags.StringArrayVar(&f.uploads, "upload", nil, "`script[:name]=file` for a data_upload node; repeats")
	flags.BoolVar(&f.Force, "force", false, "run nodes whose inputs have not changed, and let an append load an input again")
	flags.BoolVar(&f.DryRun, "dry-run", false, "print the plan, and change nothing")
	flags.StringVar(&f.Partition, "partition", "", "run the partition with this `key` (default: the present period)")
	flags.BoolVar(&f.FullRefresh, "full-refresh", false, "clear the nodes' cursors, and rebuild their tables")
	flags.BoolVar(&f.AllowOrphans, "allow-orphans", false, allowOrphansUsage)
	flags.IntVar(&f.slots, "slots", 0, "how many scripts run at once locally (default: the cores, and at least 4)")
	c.PreRunE = func(*cobra.Command, []string) error { return f.parse() }
	return c
}

// hasSQL guesses, before the workspace is read, whether a folder's run needs an engine.
func (a *app) hasSQL(folder string) bool {
	root, _ := a.root() // A fault shows when the workspace is read.
	entries, _ := os.ReadDir(filepath.Join(root, deploy.FolderPath(folder)))
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return filepath.Ext(entry.Name()) == ".sql" })
}

// startAndFollow prints the JSON of runs even when the request is refused.
func (a *app) startAndFollow(h hostOptions, start func(target) (api.Accepted, error)) error {
	started := false
	h.startsWork = true
	err := a.withTarget(h, func(t target) error {
		stop := a.explainWait()
		accepted, err := start(t)
		stop()
		if started = err == nil; !started {
			return err
		}
		if accepted.Request == "" {
			return a.printPlan(accepted)
		}
		for _, script := range accepted.LeftOut {
			a.say("Leaving out %s, which waits for an event or an upload.", script)
		}
		return a.follow(t, accepted)
	})
	if !started && a.json {
		view := runsView{Runs: []runView{}, Error: err.Error()}
		if errors.Is(err, diagnostic.Refused) {
			view.Problems, _ = errors.AsType[diagnostic.List](err)
		}
		return errors.Join(err, a.printJSON(view))
	}
	return err
}

func (f *runFlags) parse() error {
	for _, text := range f.args {
		target, value, hasValue := strings.Cut(text, "=")
		script, name, _ := strings.Cut(target, ":")
		if !hasValue || script == "" || name == "" {
			return program.Usagef("--arg %s is not of the form <script>:<name>=<value>", text)
		}
		f.Args = append(f.Args, api.Argument{Script: script, Name: name, Value: jsonOrText(value)})
	}
	for i, text := range f.uploads {
		target, file, _ := strings.Cut(text, "=")
		script, name, _ := strings.Cut(target, ":")
		if script == "" || file == "" {
			return program.Usagef("--upload %s is not of the form <script>[:<name>]=<file>", text)
		}
		if info, err := os.Stat(file); !assets.IsURI(file) && (err != nil || !info.Mode().IsRegular()) {
			return program.Usagef("--upload: %s is not a file", file).WithFix("give a path from the current folder")
		}
		f.uploads[i], f.Uploads = file, append(f.Uploads, api.Argument{Script: script, Name: name})
	}
	return nil
}

func jsonOrText(value string) json.RawMessage {
	if json.Valid([]byte(value)) {
		return json.RawMessage(strings.TrimSpace(value))
	}
	quoted, _ := json.Marshal(value)
	return quoted
}

func (a *app) requestRun(t target, f runFlags) (accepted api.Accepted, err error) {
	request := f.RunRequest
	request.ID = uuid.NewString()
	if request.Files, err = a.workingTree(t); err != nil {
		return accepted, err
	}
	if len(f.uploads) > 0 && !request.DryRun {
		// A run that would be refused should not cost an upload.
		trial := request
		trial.DryRun = true
		if _, err := t.Run(a.ctx, trial); err != nil {
			return accepted, err
		}
		for i, file := range f.uploads {
			if request.Uploads[i].Value, err = a.upload(t, file); err != nil {
				return accepted, err
			}
		}
	}
	accepted, err = t.Run(a.ctx, request)
	return accepted, a.cancelIfInterrupted(t, request.ID, err)
}

// cancelIfInterrupted cancels a request that Ctrl-C cut short, since it may have arrived.
func (a *app) cancelIfInterrupted(t target, id string, err error) error {
	if a.ctx.Err() == nil || err == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(a.abort, cancelTimeout)
	defer cancel()
	return errors.Join(err, a.cancelRequest(ctx, t, id))
}

// upload returns the S3Object of a file, which it sends, or of an s3:// URI.
func (a *app) upload(t target, name string) (json.RawMessage, error) {
	if assets.IsURI(name) {
		asset, err := assets.Parse(name)
		if err != nil || asset.Kind != assets.Object {
			return nil, program.Usagef("--upload: %s is neither a file nor an s3:// object", name)
		}
		var object api.Object
		if object.Storage, object.Key = asset.Object(); object.Storage == assets.DefaultStorage {
			object.Storage = ""
		}
		return json.Marshal(object)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	object, err := t.Upload(a.ctx, filepath.Base(name), file)
	if err != nil {
		return nil, fmt.Errorf("upload %s: %w", name, err)
	}
	return json.Marshal(object)
}

func (a *app) printPlan(plan api.Accepted) error {
	a.printProblems(plan.Problems)
	view := struct {
		Runs []runView `json:"runs"`
		api.Accepted
	}{[]runView{}, plan}
	var rows [][]string
	for i, script := range plan.Order {
		when := "if an input or its script changed, or its table is missing"
		if slices.Contains(plan.Start, script) {
			when = "always"
		}
		rows = append(rows, []string{fmt.Sprint(i + 1), script, when})
	}
	for _, script := range plan.LeftOut {
		rows = append(rows, []string{"-", script, "left out: it waits for an event or an upload"})
	}
	return a.reportTable(view, "", rows, "#", "NODE", "RUNS")
}
