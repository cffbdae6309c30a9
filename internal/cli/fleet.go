package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage/s3volume"
	"github.com/millrace/millrace/pkg/assets"
)

func (a *app) workersCommand() *cobra.Command {
	return a.targetCommand("workers", "Show who serves which tag, and what each tag has to do", "millrace workers", cobra.NoArgs, hostOptions{}, func(t target, _ []string) error {
		fleet, err := t.Workers(a.ctx)
		if err != nil {
			return err
		} else if a.json {
			return a.printJSON(fleet)
		}
		return a.printFleet(fleet, t.session != nil)
	})
}

func (a *app) printFleet(fleet leader.Fleet, isLocal bool) error {
	var workers, tags [][]string
	var notes []string
	for _, w := range fleet.Workers {
		workers = append(workers, []string{w.Name, w.State, strings.Join(w.Tags, ","), fmt.Sprintf("%d/%d", w.Running, w.Slots)})
		if w.Reason != "" {
			notes = append(notes, w.Name+" takes no jobs: "+w.Reason)
		}
	}
	for _, tag := range fleet.Tags {
		oldest := "-"
		if tag.Queued > 0 {
			oldest = time.Since(tag.OldestQueued).Round(time.Second).String()
		}
		tags = append(tags, []string{tag.Name, strconv.Itoa(tag.Workers), strconv.Itoa(tag.Running), strconv.Itoa(tag.Queued), oldest, strconv.Itoa(tag.Retrying)})
		if tag.Queued > 0 && tag.Workers == 0 && !isLocal {
			notes = append(notes, fmt.Sprintf("No worker serves the tag %q; start one with --tags %[1]s.", tag.Name))
		}
	}
	if isLocal && len(workers) == 0 {
		notes = append(notes, "On this machine, one worker serves every tag while a command runs work.")
	}
	var err error
	if len(workers) > 0 {
		err = printTable(a.stdout, []string{"WORKER", "STATE", "TAGS", "BUSY"}, workers)
		fmt.Fprintln(a.stdout)
	}
	err = errors.Join(err, printTable(a.stdout, []string{"TAG", "WORKERS", "RUNNING", "QUEUED", "OLDEST", "RETRYING"}, tags))
	for _, note := range notes {
		a.say("%s", printable(note))
	}
	return err
}

func (a *app) secretsCommand() *cobra.Command {
	return group("secrets", "Rotate the keys that encrypt secrets",
		a.targetCommand("reseal", "Seal every stored secret with the first key of MILLRACE_SECRET_KEYS", "millrace secrets reseal", cobra.NoArgs, hostOptions{}, func(t target, _ []string) error {
			done, err := t.Reseal(a.ctx)
			if err != nil {
				return err
			}
			next := "The older keys are no longer needed."
			if done.Changing > 0 {
				next = "Others were being set; run this again before you remove a key."
			}
			return a.report(done, "Sealed %s again. %s", count(done.Resealed, "object"), next)
		}))
}

func (a *app) takeOverCommand() *cobra.Command {
	return a.command("take-over", "Make this workspace the owner of its storage and lakes, in the place of a fleet or the original of a copy",
		"millrace take-over", cobra.NoArgs, func([]string) error {
			if a.isRemote() {
				return program.Usagef("a fleet does not take over through its API").WithFix("start one of its dispatchers with --take-over, or add --local")
			}
			return a.withTarget(hostOptions{}, func(t target) error {
				if err := t.session.TakeOver(a.ctx); err != nil {
					return err
				}
				return a.report(map[string]bool{"owner": true},
					"This workspace now owns its storage and its lakes. `millrace ducklake verify` says whether they lack anything.")
			})
		})
}

// s3VolumeCommand is run by the chart and by Compose, and not by people.
func (a *app) s3VolumeCommand() *cobra.Command {
	volume := s3volume.Volume{Log: a.stderr}
	c := a.command("prepare-s3-volume <folder> <bucket>", "Prepare the bundled S3 server's folder, and import MinIO's objects",
		"millrace prepare-s3-volume /data/_versitygw millrace --minio /data/drive", cobra.ExactArgs(2), func(args []string) error {
			volume.Gateway, volume.Bucket = args[0], args[1]
			return volume.Prepare(a.ctx)
		})
	c.Hidden = true
	c.Flags().StringVar(&volume.MinIO, "minio", "", "the drive that MinIO served")
	return c
}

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
