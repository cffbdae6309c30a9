package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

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
			value, err = a.stateOfUndeployed(t, script)
		}
		if err == nil {
			_, err = fmt.Fprintf(a.stdout, "%s\n", value)
		}
		return err
	})
}

// stateOfUndeployed tells a script that has been renamed, or has never run, from one that does not exist.
func (a *app) stateOfUndeployed(t target, script string) (json.RawMessage, error) {
	d, err := a.compile()
	if err == nil {
		_, err = d.FindScript("", script)
	}
	if err == nil {
		_, err = a.deployUnlessShared(t)
	}
	if err != nil {
		return nil, err
	}
	value, err := t.State(a.ctx, script)
	if errors.Is(err, diagnostic.NotFound) {
		return noState, nil
	}
	return value, err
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

func (a *app) variableCommand() *cobra.Command {
	var secret bool
	set := a.command("set <path>", "Set a variable to the text on standard input", "millrace variable set f/shop/api_token --secret < token.txt",
		cobra.ExactArgs(1), func(args []string) error { return a.setVariable(args[0], secret) })
	set.Flags().BoolVar(&secret, "secret", false, "encrypt the value, and mask it in logs, errors and results")
	return group("variable", "Change the variables that scripts read", set)
}

func (a *app) setVariable(path string, secret bool) error {
	value, err := a.readVariable()
	if err != nil {
		return err
	}
	return a.withDeployedTarget(hostOptions{}, func(t target) error {
		set, err := t.SetVariable(a.ctx, path, api.Variable{Value: value, Secret: secret})
		if err != nil {
			return err
		}
		if set.Secret {
			return a.report(set, "The secret %s is set.", oneLine(path))
		}
		return a.report(set, "The variable %s is set.", oneLine(path))
	})
}

// readVariable takes no value from a terminal, which would show it.
func (a *app) readVariable() (string, error) {
	noValue := program.Usagef("no value was given").WithFix("pipe it in, or redirect a file with <")
	if file, ok := a.stdin.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return "", noValue
	}
	input, err := a.readInput(api.ValueLimit)
	switch {
	case err != nil:
		return "", err
	case len(input) == 0:
		return "", noValue
	case !utf8.Valid(input):
		return "", program.Usagef("the value is not UTF-8 text").WithFix("encode it, for instance with base64")
	}
	return strings.TrimSuffix(strings.TrimSuffix(string(input), "\n"), "\r"), nil
}

// readInput reads standard input, which may have no end.
func (a *app) readInput(limit int) ([]byte, error) {
	input, err := io.ReadAll(io.LimitReader(a.stdin, int64(limit)+1))
	if len(input) > limit {
		return nil, program.Usagef("the input is over %d MiB", limit>>20).WithFix("put bulk data in an object")
	}
	return input, err
}
