package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
)

func (a *app) tokensCommand() *cobra.Command {
	var scopes []string
	var expires string
	create := a.command("create <name>", "Make a token, and print it this once", "millrace tokens create shop --scope webhook:f/shop/orders --expires 90d",
		cobra.ExactArgs(1), func(args []string) error { return a.createToken(args[0], scopes, expires) })
	create.Flags().StringSliceVar(&scopes, "scope", nil, "read, run, deploy, webhook:<script> or upload:<script>; may repeat")
	create.Flags().StringVar(&expires, "expires", "", "how long it lasts, such as 12h or 90d (default: until revoked)")
	return group("tokens", "Make and revoke a fleet's API tokens", create,
		a.command("list", "Show the tokens' names and scopes", "millrace tokens list", cobra.NoArgs, func([]string) error { return a.onFleet(a.listTokens) }),
		a.command("revoke <name>", "End a token", "millrace tokens revoke shop", cobra.ExactArgs(1), func(args []string) error {
			return a.onFleet(func(t target) error {
				if err := t.RevokeToken(a.ctx, args[0]); err != nil {
					return err
				}
				return a.report(map[string]string{"revoked": args[0]}, "The token %s is revoked.", oneLine(args[0]))
			})
		}))
}

// onFleet runs a command that means nothing on one machine.
func (a *app) onFleet(body func(target) error) error {
	if !a.isRemote() {
		return program.Usagef("this command is for a fleet").WithFix("pass --server, or set MILLRACE_SERVER")
	}
	return a.withTarget(hostOptions{}, body)
}

func (a *app) createToken(name string, scopes []string, expires string) error {
	token := api.Token{Name: name}
	for _, scope := range scopes {
		token.Scopes = append(token.Scopes, api.Scope(scope))
	}
	if expires != "" {
		lasts, err := assets.ParseDuration(expires)
		if err != nil || lasts <= 0 {
			return program.Usagef("--expires is %q", expires).WithFix("write a time such as 12h or 90d")
		}
		token.ExpiresAt = time.Now().Add(lasts).UTC()
	}
	return a.onFleet(func(t target) error {
		made, err := t.CreateToken(a.ctx, token)
		if err != nil {
			return err
		} else if !a.json {
			a.say("Keep this now. Only its hash is stored.")
		}
		return a.report(made, "%s", made.Text)
	})
}

func (a *app) listTokens(t target) error {
	list, err := t.Tokens(a.ctx)
	if err != nil {
		return err
	}
	var rows [][]string
	for _, token := range list.Tokens {
		expires := "never"
		if !token.ExpiresAt.IsZero() {
			expires = token.ExpiresAt.Format(time.RFC3339)
		}
		rows = append(rows, []string{token.Name, strings.Trim(fmt.Sprint(token.Scopes), "[]"), token.CreatedAt.Format(time.RFC3339), expires})
	}
	return a.reportTable(list, "", rows, "NAME", "SCOPES", "CREATED", "EXPIRES")
}
