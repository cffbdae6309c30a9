package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/millrace/millrace/internal/testenv"
)

func TestCommandLine(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(os.Environ(), "WORK="+env.WorkDir, "PATH="+binDir+":"+os.Getenv("PATH"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits N ARGS runs millrace, and checks its exit status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				got := "exit status 0"
				if err := ts.Exec("millrace", args[1:]...); err != nil {
					got = err.Error()
				}
				if got != "exit status "+args[0] {
					ts.Fatalf("%s, want %s", got, args[0])
				}
			},
		},
	})
}

// gated is an ingestion whose extractor lands a page, waits at the gate, and lands another.
func gated(g *gate) files {
	return ingestion(strings.Replace(pagedExtractor, "        wmill.set_state(page)\n", "        wmill.set_state(page)\n        "+g.python()+"\n", 1))
}

func TestAfterAKillReadersResumeNothingAndARunResumesFirst(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	w := newWorkspace(t, gated(g))
	p := w.startRun("--arg", "extract:pages=2")
	g.await(t, 1)
	p.kill()
	g.open()

	w.expectState("extract", "1")
	w.expectRows("SELECT 1", "1")
	w.history().expect("extract:retrying")
	if g.arrivals.Load() != 1 {
		t.Fatal("a command that only reads ran the script")
	}
	resumed := w.startRun().expectExit(0).says("Resuming unfinished work").runs()
	resumed.expect("extract:succeeded extract:succeeded events:succeeded events:succeeded total:succeeded")
	w.expectRows("FROM total", "10,10")
}

func TestCtrlCCancelsTheRunsAndKeepsTheInbox(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	w := newWorkspace(t, gated(g))
	p := w.startRun("--arg", "extract:pages=2")
	g.await(t, 1)
	p.signal(syscall.SIGINT)
	p.expectExit(1).runs().expect("extract:cancelled")
	w.history().expect("extract:cancelled")
	w.run().expect("extract:succeeded events:succeeded total:succeeded")
	w.expectRows("FROM total", "5,5")
}

func TestTheFirstCommandStaysForThoseThatJoinIt(t *testing.T) {
	t.Parallel()
	first, second := newGate(t), newGate(t)
	w := newWorkspace(t, files{
		"f/p/a.py":   "# pipeline\ndef main():\n    " + first.python() + "\n",
		"f/q/b.py":   "# pipeline\ndef main():\n    " + second.python() + "\n",
		"other.yaml": "storages:\n  default: {path: ./elsewhere}\n",
	})
	host := w.startRun()
	first.await(t, 1)
	guest := w.start("pipeline", "run", "q", "--json")
	second.await(t, 1)
	w.exits(1, "runs", "list", "--config", "other.yaml").says("other settings", "storage default")
	first.open()
	host.awaitOutput("staying until the other commands")
	second.open()
	guest.expectExit(0).runs().expect("b:succeeded")
	host.expectExit(0).runs().expect("a:succeeded")
	w.exits(0, "runs", "list", "--config", "other.yaml")
}

func TestManyCommandsAtOnce(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/t.sql": table("t", "append", "SELECT 1 AS n")})
	var all []*process
	for range 5 {
		all = append(all, w.startRun(), w.start("runs", "list"))
	}
	for _, p := range all {
		p.expectExit(0)
	}
	w.expectRows("SELECT count(*) FROM t", "5")
}

func TestDevRunsSchedulesAndRedeploysOnSave(t *testing.T) {
	t.Parallel()
	tick := func(version int) string {
		return fmt.Sprintf("-- pipeline\n-- on schedule\n-- materialize ducklake://main/ticks\n-- $label (text)\nSELECT %d AS version, $label AS label", version)
	}
	w := newWorkspace(t, files{
		"f/p/tick.sql": tick(1), "f/p/tick.schedule.yaml": schedule("f/p/tick", "* * * * * *") + "args: {label: scheduled}\n",
		"f/q/idle.sql": tick(0), "f/q/idle.schedule.yaml": schedule("f/q/idle", "* * * * * *"),
	})
	dev := w.start("pipeline", "dev", "p", "--port", "0")
	dev.awaitOutput("f/p/tick succeeded")
	w.expectRows("FROM ticks", "1,scheduled")

	w.write(files{"f/p/broken.sql": "-- pipeline\n-- retry soon\nSELECT 1"})
	dev.awaitOutput("f/p/broken.sql:2: ")
	w.write(files{"f/p/tick.sql": tick(2)})
	// A tick queued before the save keeps its script, and would start a new node on the old rows.
	testenv.Eventually(t, "the saved script has run", func() bool { return w.rows("FROM ticks") == "2,scheduled" })
	w.write(files{"f/p/deep/er/copy.sql": table("copy", "", "FROM ducklake.main.ticks")})
	w.await("copy", "succeeded")
	w.expectRows("FROM copy", "2,scheduled")

	url := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(dev.stdout.String())
	w.exits(0, "runs", "list", "--json", "--server", url, "--script", "copy").runs().expect("copy:succeeded")
	for name, value := range map[string]string{"Origin": "http://example.com", "Host": "example.com"} {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/api/w/default/query", strings.NewReader(`{"sql": "SELECT 1"}`)))
		if request.Header.Set(name, value); name == "Host" {
			request.Host = value
		}
		if status, _ := send(t, request); status != http.StatusForbidden {
			t.Errorf("a request with another %s got %d", name, status)
		}
	}
	dev.interrupt()

	ticks := len(w.history().all("tick"))
	w.run("--from", "copy")
	if all := w.history(); len(all.all("tick")) != ticks || len(all.all("idle")) > 0 {
		t.Errorf("a schedule ran outside dev, or outside its folder: %+v", all.Runs)
	}
}

func send(t *testing.T, request *http.Request) (status int, body string) {
	t.Helper()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func TestATerminalShowsLiveProgressThenASummary(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	w := newWorkspace(t, gated(g))
	cmd := exec.Command(binDir+"/millrace", "-C", w.dir, "pipeline", "run", "p")
	cmd.Env = append(os.Environ(), "TERM=xterm")
	terminal := must(pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 100}))
	defer terminal.Close()
	var screen buffer
	go func() { _, _ = io.Copy(&screen, terminal) }()
	shows := func(pattern string) {
		t.Helper()
		defer func() {
			if t.Failed() {
				t.Log(screen.String())
			}
		}()
		testenv.Eventually(t, "the terminal shows "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(screen.String()) })
	}
	shows(`f/p/extract +running.*\n.*f/p/events +waiting.*\n.*f/p/total +waiting.*\n0 of 3 nodes done`)
	g.open()
	shows(`\x1b\[JNODE +STATUS +ROWS +TIME(?s:.*)f/p/events +succeeded +5 inserted +[\d.]+ m?s(?s:.*)3 succeeded in`)
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}

func TestDevOpensTheBrowserOnATerminal(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/a.sh": "# pipeline\necho 1"})
	openers := t.TempDir()
	for _, name := range []string{"xdg-open", "open"} {
		noError(t, os.WriteFile(openers+"/"+name, []byte("#!/bin/sh\necho \"$1\" >> \"$OPENED\""), 0o755))
	}
	env := []string{"TERM=xterm", "PATH=" + openers + ":" + os.Getenv("PATH"), "OPENED=" + openers + "/opened"}
	onTerminal := func(flags ...string) string {
		cmd := exec.Command(binDir+"/millrace", append([]string{"-C", w.dir, "pipeline", "dev", "p", "--port", "0"}, flags...)...)
		cmd.Env = append(os.Environ(), env...)
		terminal := must(pty.Start(cmd))
		t.Cleanup(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), terminal.Close() })
		var screen buffer
		go func() { _, _ = io.Copy(&screen, terminal) }()
		testenv.Eventually(t, "the address is shown", func() bool { return strings.Contains(screen.String(), "/pipeline/p") })
		return regexp.MustCompile(`http\S+/pipeline/p`).FindString(screen.String())
	}
	// Each has its own port, so the file shows which of them opened a browser.
	w.serve(env...)
	onTerminal("--no-open")
	page := onTerminal()
	testenv.Eventually(t, "only the last has opened its page", func() bool {
		opened, _ := os.ReadFile(openers + "/opened")
		return string(opened) == page+"\n"
	})
}

func TestARunDoesNotMakeAReaderItsHost(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	w := newWorkspace(t, gated(g))
	reader := w.start("query", endlessQuery)
	testenv.Eventually(t, "the reader hosts", func() bool {
		_, err := os.Stat(w.path(".millrace/address.json"))
		return err == nil
	})
	run := w.startRun()
	run.awaitOutput("Waiting for the command")
	reader.signal(syscall.SIGINT)
	reader.expectExit(1)
	g.open()
	run.expectExit(0)
}
