package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage/s3volume"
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
	return group("secrets", "Rotate the keys that seal secrets",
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
