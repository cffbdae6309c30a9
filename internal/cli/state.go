package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

var noState = json.RawMessage("null")

func (a *app) stateCommand() *cobra.Command {
	return group("state", "Read and change a script's cursor",
		a.command("get <script>", "Print the cursor as JSON, or null", "millrace state get f/shop/orders", cobra.ExactArgs(1),
			func(args []string) error { return a.getState(args[0]) }),
		a.command("set <script> [value]", "Set the cursor to JSON, or else text; with no value, read standard input",
			"millrace state set f/shop/orders 1200", cobra.RangeArgs(1, 2), a.setStateFrom),
		a.command("clear <script>", "Forget the cursor, so that the script starts from the beginning", "millrace state clear f/shop/orders",
			cobra.ExactArgs(1), func(args []string) error { return a.setState(args[0], noState) }))
}

func (a *app) getState(script string) error {
	return a.withTarget(hostOptions{}, func(t target) error {
		value, err := t.State(a.ctx, script)
		if t.session != nil && errors.Is(err, diagnostic.NotFound) {
			value, err = noState, a.findInWorkingTree(script)
		}
		if err == nil {
			_, err = fmt.Fprintf(a.stdout, "%s\n", value)
		}
		return err
	})
}

// findInWorkingTree tells a script that has never run from one that does not exist.
func (a *app) findInWorkingTree(script string) error {
	d, err := a.compile()
	if err == nil {
		_, err = d.FindScript("", script)
	}
	return err
}

func (a *app) setStateFrom(args []string) error {
	if len(args) == 2 {
		return a.setState(args[0], jsonOrText(args[1]))
	}
	input, err := a.readInput(api.ValueLimit)
	if err != nil {
		return err
	}
	value := strings.TrimRight(string(input), "\r\n")
	if value == "" {
		return program.Usagef("no value was given").WithFix("pass one, or pipe it in; `millrace state clear` forgets the cursor")
	}
	return a.setState(args[0], jsonOrText(value))
}

func (a *app) setState(script string, value json.RawMessage) error {
	return a.withDeployedTarget(hostOptions{}, func(t target) error {
		if err := t.SetState(a.ctx, script, value); err != nil {
			return err
		}
		return a.report(value, "The state of %s is now %s.", script, oneLine(string(value)))
	})
}
