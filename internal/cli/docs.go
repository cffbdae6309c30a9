package cli

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/protocol/api"
)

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
