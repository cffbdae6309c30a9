package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const (
	catalogPoll    = 25 * time.Millisecond
	catchUpTimeout = 15 * time.Minute
)

// workspace holds the pipeline f/chain.
type workspace struct{ program, dir string }

func (w workspace) subfolder(name any) workspace {
	return workspace{program: w.program, dir: filepath.Join(w.dir, fmt.Sprint(name))}
}

func (w workspace) path(name string) string { return filepath.Join(w.dir, name) }

func (w workspace) writeAt(name, text string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(w.path(name)), 0o755), os.WriteFile(w.path(name), []byte(text), 0o644))
}

func (w workspace) write(name, text string) error { return w.writeAt("f/chain/"+name, text) }

func (w workspace) millrace(args ...string) *exec.Cmd {
	return exec.Command(w.program, append([]string{"-C", w.dir, "--local"}, args...)...)
}

// value gives the one value of a query.
func (w workspace) value(query string) (string, error) {
	output, err := untimed(w.millrace("query", "--csv", query))
	_, value, _ := strings.Cut(output, "\n")
	return value, err
}

// runNodes runs the pipeline, and checks how many nodes ran.
func (w workspace) runNodes(t *trial, nodes int, flags ...string) error {
	output, err := t.run(w.millrace(append([]string{"pipeline", "run", "chain"}, flags...)...))
	if want := fmt.Sprintf("\n%d succeeded in", nodes); err == nil && !strings.Contains(output, want) {
		err = fmt.Errorf("%d nodes should have run:\n%.4000s", nodes, output)
	}
	return err
}

// runSeeded gives the first node a new seed, which changes every node's output.
func (w workspace) runSeeded(t *trial, nodes int) error {
	return w.runNodes(t, nodes, "--arg", fmt.Sprint("s0:seed=", t.round))
}

// dev is a running `pipeline dev`.
type dev struct {
	cmd          *exec.Cmd
	messages     bytes.Buffer
	site, routes string
}

func (w workspace) serve(flags ...string) (*dev, error) {
	d := &dev{cmd: w.millrace(append([]string{"pipeline", "dev", "--port", "0", "--json"}, flags...)...)}
	d.cmd.Stderr = &d.messages
	output, err := d.cmd.StdoutPipe()
	if err == nil {
		err = d.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	var live struct{ URL string }
	if err := json.NewDecoder(output).Decode(&live); err != nil {
		return nil, d.stop(err)
	}
	d.site, d.routes = live.URL, live.URL+"/api/w/default"
	return d, nil
}

// stop adds what the command has said to any error.
func (d *dev) stop(err error) error {
	if ending := errors.Join(d.cmd.Process.Signal(os.Interrupt), d.cmd.Wait()); err != nil || ending != nil {
		return fmt.Errorf("%w\n%s", errors.Join(err, ending), d.messages.Bytes()[max(0, d.messages.Len()-2000):])
	}
	return nil
}

// catalog connects only when it is asked, and then stays open, so that polling takes little from the work.
type catalog struct{ db *sql.DB }

func (w workspace) catalog() catalog {
	db, _ := sql.Open("sqlite", "file:"+w.path(".millrace/lake/main.sqlite")+"?mode=ro") // It fails only for want of the driver.
	return catalog{db}
}

func (c catalog) close() { _ = c.db.Close() }

// queryInt gives -1 if the query finds nothing.
func (c catalog) queryInt(ctx context.Context, query string) (n int) {
	if c.db.QueryRowContext(ctx, query).Scan(&n) != nil {
		return -1
	}
	return n
}

// written counts the rows that the lake's tables have ever taken, and is -1 while there is none.
func (c catalog) written(ctx context.Context) int {
	return c.queryInt(ctx, "SELECT (SELECT coalesce(sum(record_count), 0) FROM ducklake_data_file) FROM ducklake_table")
}

// catchUp times Millrace from a cold start until its table has taken so many rows.
func (w workspace) catchUp(ctx context.Context, t *trial, rows int) error {
	began := time.Now()
	d, err := w.serve()
	if err != nil {
		return err
	}
	stop, lake := t.watch(d.cmd.Process.Pid), w.catalog()
	defer lake.close()
	for ; err == nil && lake.written(ctx) < rows; time.Sleep(catalogPoll) {
		if err = ctx.Err(); time.Since(began) > catchUpTimeout {
			err = errors.New("the lake did not catch up")
		}
	}
	t.took += time.Since(began)
	stop()
	return d.stop(err)
}
