package cli

import "github.com/spf13/cobra"

func (a *app) variableCommand() *cobra.Command { return later("variable") }
