package test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// smallDisk is a tmpfs at one folder of a workspace. It is mounted in a namespace of its own, which needs no root,
// and only the workspace's commands see it.
type smallDisk struct {
	t      *testing.T
	filler string
}

func (w *workspace) mountSmallDisk(folder string) smallDisk {
	noError(w.t, os.MkdirAll(w.path(folder), 0o755))
	holder := launch(w.t, w.dir, nil, must(exec.LookPath("unshare")), "--map-root-user", "--mount", "sh", "-c",
		`mount -t tmpfs -o size=32m tmpfs "$1" && echo mounted && exec sleep 3600`, "sh", w.path(folder))
	testenv.Eventually(w.t, "the small disk is mounted", func() bool { return holder.hasExited() || holder.stdout.String() != "" })
	if holder.hasExited() {
		w.t.Fatalf("this test needs user namespaces: %s  fix: on Ubuntu, sysctl kernel.apparmor_restrict_unprivileged_userns=0; in a container, allow unshare and mount", &holder.stderr)
	}
	pid := strconv.Itoa(holder.cmd.Process.Pid)
	w.under = []string{must(exec.LookPath("nsenter")), "--target", pid, "--user", "--mount", "--preserve-credentials", "--wd"}
	return smallDisk{w.t, "/proc/" + pid + "/root" + w.path(folder+"/filler")}
}

// fill leaves the given number of bytes free.
func (d smallDisk) fill(free int64) {
	if err := os.WriteFile(d.filler, make([]byte, 32<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatalf("the disk is not full: %v", err)
	}
	noError(d.t, os.Truncate(d.filler, must(os.Stat(d.filler)).Size()-free))
}

func (d smallDisk) empty() { noError(d.t, os.Remove(d.filler)) }

const diskFull = "the disk is full"

// batches lands one batch of 20,000 rows, about 700 kB, for each checkpoint.
var batches = files{
	"f/p/extract.py": `
# pipeline
import random, wmill

def main(upto: int = 1):
    for batch in range(wmill.get_state() or 0, upto):
        rows = (f"{batch * 20000 + i},k{random.getrandbits(128):x}" for i in range(20000))
        wmill.write_s3_file("s3:///batch.csv", "\n".join(["id,noise", *rows]).encode())
        wmill.set_state(batch + 1)`,
	"f/p/load.sql": table("loaded", "append", "FROM read_csv('s3:///batch.csv')"),
	"f/p/hits.sql": hookTable,
}

func (w *workspace) expectBatches(count int) {
	w.t.Helper()
	w.expectRows("SELECT count(*), count(DISTINCT id) FROM loaded", fmt.Sprintf("%d,%[1]d", count*20000))
}

func TestAFullDiskFailsTheRunAndLosesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		folder, settings string
		free             int64
	}{
		"storage": {"disk", "storages: {default: {path: disk}}", 300 << 10},
		"lake":    {"disk", "storages: {lake: {path: disk}}\nlakes: {main: {storage: lake}}", 100 << 10},
		"catalog": {"disk", "lakes: {main: {catalog: disk/lake.sqlite}}\nhistory: {url: history.sqlite}", 0},
		"history": {"disk", "history: {url: disk/history.sqlite}", 0},
		"queue":   {".millrace/queue", "", 0},
		"all":     {".millrace", "", 1 << 20},
	} {
		if name != "storage" && name != "all" && !testenv.Long() {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t, batches)
			w.write(files{"millrace.yaml": c.settings})
			disk := w.mountSmallDisk(c.folder)
			w.run()
			disk.fill(c.free)
			w.exits(1, "pipeline", "run", "p", "--arg", "extract:upto=9").says(diskFull)
			disk.empty()
			w.run("--arg", "extract:upto=9")
			w.expectBatches(9)
			w.ok("ducklake", "verify")
		})
	}
}

func TestAWebhookIsRefusedOrKeptWhenTheDiskFills(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{".millrace/queue", ".millrace/storage/_millrace"} {
		w := newWorkspace(t, files{"f/p/hits.sql": hookTable})
		disk := w.mountSmallDisk(folder)
		s := w.serve()
		send := func(n int) answer {
			return s.request("POST /jobs/run/p/f/p/hits", fmt.Sprintf(`{"n": %d}`, n), fmt.Sprint("Idempotency-Key: ", n))
		}
		send(0).is(http.StatusCreated)
		disk.fill(8 << 10)
		accepted := 1
		for accepted < 100 && send(accepted).status == http.StatusCreated {
			accepted++
		}
		if folder == ".millrace/queue" {
			s.process.expectExit(1).says(diskFull)
			disk.empty()
			s = w.serve()
		} else {
			send(accepted).is(http.StatusServiceUnavailable, "no space left")
			disk.empty()
		}
		// Only the one that was refused is sent again.
		send(accepted).is(http.StatusCreated)
		s.awaitCell("SELECT [count(*), count(DISTINCT n)] FROM hits", fmt.Sprintf("[%d,%[1]d]", accepted+1))
	}
}
