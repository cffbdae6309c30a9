package cli

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/workspace"
)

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
