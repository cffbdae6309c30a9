// Package cli is the millrace command. Results go to standard output, and progress to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// app is one run of the command.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	screen         *screen
	// ctx ends at the first Ctrl-C, and abort at the second.
	ctx, abort context.Context

	dir, config   string
	server, token string
	caCertFile    string
	logLevel      string
	json, local   bool
	// allowOrphans is the flag of `pipeline dev`.
	allowOrphans bool
}

// Main runs a command line, and returns the exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, screen: &screen{out: stderr}}
	var release func()
	a.ctx, a.abort, release = program.Signals()
	defer release()

	root := group("millrace", "Run a folder of annotated scripts as a data pipeline",
		a.initCommand(),
		group("script", "Make scripts", a.scriptNewCommand()),
		group("pipeline", "Draw, check and run pipelines",
			a.listCommand(), a.showCommand(), a.checkCommand(), a.runCommand(), a.devCommand(),
			a.statusCommand(), a.verifyPipelineCommand(), a.backfillCommand(), a.replayCommand(), a.docsCommand()),
		a.variableCommand(), a.triggersCommand(), a.workersCommand(), a.secretsCommand(), a.tokensCommand(), a.metricsCommand(),
		a.deployCommand(), a.queryCommand(), a.runsCommand(), a.stateCommand(), a.ducklakeCommand(), a.takeOverCommand(), a.doctorCommand(), completionCommand(), a.s3VolumeCommand())
	root.Example = "  millrace init first && cd first\n  millrace pipeline run starter\n  millrace query \"FROM daily_sales\""
	flags := root.PersistentFlags()
	flags.StringVarP(&a.dir, "directory", "C", ".", "the workspace, or a folder inside it")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	flags.StringVar(&a.config, "config", "", "the installation's settings (default millrace.yaml in the workspace)")
	flags.StringVar(&a.server, "server", "", "the URL of a fleet's dispatcher")
	flags.StringVar(&a.token, "token", "", "the fleet's API token")
	flags.StringVar(&a.caCertFile, "ca-cert", "", "a PEM file of further certificate authorities with which to verify the fleet")
	flags.BoolVar(&a.local, "local", false, "work on this machine even if MILLRACE_SERVER is set")
	flags.StringVar(&a.logLevel, "log-level", "warn", "debug, info, warn or error")
	root.PersistentPreRunE = func(c *cobra.Command, _ []string) error {
		return program.ReadEnvironment(c.Flags(), "config", "server", "token", "ca-cert", "log-level", "slots", "port")
	}
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	return program.Execute(root, stderr)
}

// group is a command that only holds others. Left to itself, Cobra answers a misspelt one with help and success.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	g := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2}
	g.RunE = func(c *cobra.Command, args []string) error {
		if len(args) == 0 {
			return program.Usagef("%s", strings.TrimSpace(c.UsageString()))
		}
		hint := fmt.Sprintf("`%s --help` lists the commands", c.CommandPath())
		if near := c.SuggestionsFor(args[0]); len(near) > 0 {
			hint = fmt.Sprintf("did you mean `%s %s`?", c.CommandPath(), near[0])
		}
		return program.Usagef("%s has no command %q", c.CommandPath(), args[0]).WithFix(hint)
	}
	g.AddCommand(commands...)
	for _, c := range commands {
		first, _, _ := strings.Cut(c.Example, "\n")
		g.Example = strings.TrimPrefix(g.Example+"\n"+first, "\n")
	}
	return g
}

// command makes a command whose refusals, from the API or from a check on this machine, are printed with their problems.
func (a *app) command(use, short, example string, args cobra.PositionalArgs, run func(args []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Example: "  " + example, Args: args, ValidArgsFunction: a.completeArguments(use), RunE: func(_ *cobra.Command, args []string) error {
		err := run(args)
		problems, hasProblems := errors.AsType[diagnostic.List](err)
		switch invalid := errors.Is(err, diagnostic.InvalidArgument); {
		case errors.Is(err, diagnostic.Refused), invalid && hasProblems:
			if a.printProblems(problems); invalid {
				return diagnostic.Usage.Wrap(err)
			}
		case errors.Is(err, context.Canceled):
			return errors.New("interrupted")
		}
		return err
	}}
}

// targetCommand makes a command that does all its work against the fleet or the local workspace.
func (a *app) targetCommand(use, short, example string, args cobra.PositionalArgs, h hostOptions, run func(t target, args []string) error) *cobra.Command {
	return a.command(use, short, example, args, func(args []string) error {
		return a.withTarget(h, func(t target) error { return run(t, args) })
	})
}

// optional is the first argument, if there is one.
func optional(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion <shell>",
		Short: "Print the completion script for bash, zsh or fish",
		Example: "  source <(millrace completion bash)\n" +
			"  millrace completion zsh > \"${fpath[1]}/_millrace\"\n" +
			"  millrace completion fish > ~/.config/fish/completions/millrace.fish",
		ValidArgs: []string{"bash", "zsh", "fish"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(c *cobra.Command, args []string) error {
			switch root, out := c.Root(), c.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			default:
				return root.GenFishCompletion(out, true)
			}
		},
	}
}

// completeArguments offers the working tree's names for a first argument, by what the usage line calls it.
func (a *app) completeArguments(use string) cobra.CompletionFunc {
	_, arguments, _ := strings.Cut(use, " ")
	wanted := strings.FieldsFunc(arguments, func(r rune) bool { return strings.ContainsRune("<>[] ", r) })
	return func(_ *cobra.Command, given []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if slices.Contains(wanted, "dir") {
			return nil, cobra.ShellCompDirectiveFilterDirs
		}
		if len(given) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		d := a.compileForCompletion()
		if slices.Contains(wanted, "folder") {
			for _, folder := range d.Folders() {
				names = append(names, folder.Name)
			}
		}
		if slices.Contains(wanted, "script") {
			names = slices.AppendSeq(names, maps.Keys(d.Scripts))
		}
		slices.Sort(names)
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// compileForCompletion compiles what it can of the working tree. Unlike readTree it leaves dbt out, which may have to be installed.
func (a *app) compileForCompletion() *deploy.Deployment {
	root, _ := a.root()
	s, err := a.settings()
	if err != nil {
		return &deploy.Deployment{}
	}
	files, _ := workspace.Read(root)
	return deploy.Compile(files, s)
}
