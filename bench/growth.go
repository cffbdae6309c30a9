package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

// The most that a cost may grow when the size grows tenfold.
const (
	linear = 12.0
	flat   = 1.5
)

// The limit of an engine whose memory is judged, and what all the processes may hold beyond it, in MiB.
const engineMemory, memoryAllowance = 256, 512

var smallEngine = fmt.Sprintf("limits: {engine_memory: %dMiB}\n", engineMemory)

// cost is one figure at one size. Its target is on its growth, or else on its value at any size.
type cost struct {
	what, unit                 string
	value, maxGrowth, maxValue float64
}

func memoryCost(t *trial) cost {
	return cost{what: "its peak memory", unit: "MiB", value: float64(t.peak), maxValue: engineMemory + memoryAllowance}
}

func timeCost(what string, took time.Duration, most float64) cost {
	return cost{what: what, unit: "ms", value: float64(took.Milliseconds()), maxGrowth: most}
}

// measureGrowth measures at a size and at ten times it, each in a workspace of its own.
func measureGrowth(w workspace, table io.Writer, unit string, size int, measure func(workspace, int) ([]cost, error)) (missed error) {
	var costs [2][]cost
	for i, n := range []int{size, 10 * size} {
		var err error
		if costs[i], err = measure(w.subfolder(n), n); errors.Join(err, os.RemoveAll(w.subfolder(n).dir)) != nil {
			return err
		}
	}
	fmt.Fprintf(table, "%s\t%d\t%d\tRATIO\tTARGET\n", unit, size, 10*size)
	for i, small := range costs[0] {
		large := costs[1][i]
		ratio := large.value / small.value
		target, holds := fmt.Sprint(small.maxGrowth), ratio <= small.maxGrowth
		if small.maxValue > 0 {
			target, holds = fmt.Sprint(small.maxValue, " ", small.unit), max(small.value, large.value) <= small.maxValue
		}
		fmt.Fprintf(table, "%s\t%.0f %s\t%.0f %[3]s\t%.2[5]f\tat most %s\n", small.what, small.value, small.unit, large.value, ratio, target)
		if !holds {
			missed = errors.Join(missed, fmt.Errorf("%s grows too fast with %s", small.what, unit))
		}
	}
	return missed
}

// medianTime is the median of some rounds, after one that warms up.
func medianTime(count int, work func(t *trial) error) (time.Duration, error) {
	var times []time.Duration
	for round := range count + 1 {
		t := &trial{round: round}
		if err := work(t); err != nil {
			return 0, err
		}
		times = append(times, t.took)
	}
	median, _ := summarise(times[1:])
	return median, nil
}

// manyNodes checks and deploys tables. Its cascade is of scripts that land objects, so that it measures Millrace and not a catalog of that size.
func manyNodes(_ context.Context, all workspace, table io.Writer) error {
	return measureGrowth(all, table, "nodes", graphNodes, func(w workspace, nodes int) ([]cost, error) {
		tables, objects := w.subfolder("tables"), w.subfolder("objects")
		err := errors.Join(tables.writeLayers(nodes), objects.write("s0.py", pythonSteps[0]))
		for n := 1; n < nodes; n++ {
			err = errors.Join(err, objects.write(fmt.Sprintf("s%d.py", n), fmt.Sprintf(pythonSteps[1], max(0, n-graphWidth), n)))
		}
		command := func(args ...string) func(*trial) error {
			return func(t *trial) error {
				edit := fmt.Sprintf("-- pipeline\n-- materialize ducklake://main/t0\nSELECT %d AS id\n", t.round)
				if err := tables.write("t0.sql", edit); err != nil {
					return err
				}
				_, err := t.run(tables.millrace(args...))
				return err
			}
		}
		check, checkErr := medianTime(3, command("pipeline", "check"))
		deploy, deployErr := medianTime(3, command("deploy"))
		cascade := new(trial)
		// The first run installs the client.
		first := w.subfolder("first")
		err = errors.Join(err, checkErr, deployErr, first.write("s0.py", pythonSteps[0]), first.runSeeded(new(trial), 1), objects.runSeeded(cascade, nodes))
		return []cost{timeCost("check", check, linear), timeCost("a deploy", deploy, linear), timeCost("a cascade", cascade.took, linear)}, err
	})
}

// manyTables times a small run beside other tables, each made by a run and then written nine times more.
func manyTables(ctx context.Context, all workspace, table io.Writer) error {
	return measureGrowth(all, table, "tables, each with 10 snapshots and 100 past runs", 50, func(w workspace, tables int) ([]cost, error) {
		if err := errors.Join(w.writeLayers(tables), w.runNodes(new(trial), tables), w.insertPastRuns(ctx, 100*tables)); err != nil {
			return nil, err
		}
		var writes strings.Builder
		for n := range 9 * tables {
			fmt.Fprintf(&writes, "INSERT INTO t%d VALUES (%d);\n", n%tables, n)
		}
		if err := errors.Join(os.RemoveAll(w.path("f")), w.writeChain(1), w.write("hook.sql", "-- pipeline\n-- on webhook\n-- materialize ducklake://main/hook\n-- $n (bigint)\nSELECT $n AS n")); err != nil {
			return nil, err
		}
		write := w.millrace("query", "--write", "-")
		write.Stdin = strings.NewReader(writes.String())
		if _, err := untimed(write); err != nil {
			return nil, err
		}
		cold, err := medianTime(*rounds, func(t *trial) error { return w.runSeeded(t, 1) })
		if err != nil {
			return nil, err
		}
		d, err := w.serve()
		if err != nil {
			return nil, err
		}
		warm, err := medianTime(40, func(t *trial) (err error) {
			t.took, err = runOnce(ctx, d.routes, "hook", t.round)
			return err
		})
		return []cost{timeCost("a small run, from a cold process", cold, flat), timeCost("a small run, under dev", warm, flat)}, d.stop(err)
	})
}

// largeFiles loads files that are first smaller than the engine's memory, and then several times larger.
func largeFiles(ctx context.Context, all workspace, table io.Writer) error {
	const lander = "# pipeline\nimport wmill\n\ndef main():\n    with open(%q, 'rb') as file:\n        wmill.write_s3_file('s3:///orders.jsonl', file)\n"
	return measureGrowth(all, table, "rows of 150 bytes, with 256 MiB for the engine", 700_000, func(w workspace, rows int) (costs []cost, err error) {
		maker, err := w.bareLake(ctx, "maker")
		if err != nil {
			return nil, err
		}
		file, landed, uploaded := w.path("orders.jsonl"), w.subfolder("landed"), w.subfolder("uploaded")
		err = errors.Join(maker.writeOrders(file, 0, rows, 0), landed.write("land.py", fmt.Sprintf(lander, file)), landed.write("orders.sql", mergeScript),
			uploaded.write("orders.sql", "-- pipeline\n-- on data_upload\n-- materialize ducklake://main/orders append\n-- $file (s3object)\nFROM read_json($file)\n"))
		load := func(what string, w workspace, nodes int, flags ...string) {
			t, got := &trial{watched: true}, ""
			if err = errors.Join(err, w.writeAt("millrace.yaml", smallEngine)); err == nil {
				got, err = resultOf(w.runNodes(t, nodes, flags...), w.value, "SELECT count(*) FROM orders")
			}
			if err == nil && got != fmt.Sprint(rows) {
				err = fmt.Errorf("%s gave %s rows", what, got)
			}
			costs = append(costs, timeCost(what, t.took, linear), memoryCost(t))
		}
		load("a landed file, into a key= table", landed, 2)
		load("an upload, into an append table", uploaded, 1, "--upload", "orders="+file)
		return costs, err
	})
}

// largeTarget merges 10,000 rows, half of them new and half changes to the latest, into a table that is there.
func largeTarget(_ context.Context, all workspace, table io.Writer) error {
	const half = 5000
	return measureGrowth(all, table, "rows in the table", mergedRows, func(w workspace, rows int) ([]cost, error) {
		script := "-- pipeline\n-- materialize ducklake://main/orders key=id\n-- $first (bigint)\n-- $end (bigint)\n" +
			strings.NewReplacer("%[1]d", "$first", "%[2]d", "$end", "%[3]d", "$end", "%%", "%").Replace(orderRows)
		merge := func(t *trial, first, end int) error {
			return w.runNodes(t, 1, "--arg", fmt.Sprint("orders:first=", first), "--arg", fmt.Sprint("orders:end=", end))
		}
		if err := errors.Join(w.write("orders.sql", script), merge(new(trial), 0, rows)); err != nil {
			return nil, err
		}
		took, err := medianTime(*rounds, func(t *trial) error { return merge(t, rows+(t.round-1)*half, rows+(t.round+1)*half) })
		return []cost{timeCost("a merge of 10,000 rows, from a cold process", took, flat)}, err
	})
}

// idleDev looks at `pipeline dev` some time after a run.
func idleDev(ctx context.Context, w workspace, table io.Writer) error {
	const settle, watch, mostShare = 10 * time.Second, 30 * time.Second, 0.01
	if err := w.writeChain(steps); err != nil {
		return err
	}
	d, err := w.serve()
	if err != nil {
		return err
	}
	_, err = exchange(ctx, http.MethodPost, d.routes+"/pipelines/run", `{"folder": "chain", "args": [{"script": "s0", "name": "seed", "value": 1}]}`, new(any))
	time.Sleep(settle)
	lake := w.catalog()
	defer lake.close()
	if rows := lake.written(ctx); err == nil && rows != 1000*steps {
		err = fmt.Errorf("the run has written %d rows", rows)
	}
	before := processorTimeOf(d.cmd.Process.Pid)
	time.Sleep(watch)
	share := (processorTimeOf(d.cmd.Process.Pid) - before).Seconds() / watch.Seconds()
	fmt.Fprintf(table, "an idle dev\t%.2f%% of a core\t%d MiB\tat most %.0f%%\n", 100*share, memoryOf(d.cmd.Process.Pid), 100*mostShare)
	if err == nil && share > mostShare {
		err = errors.New("it is not idle")
	}
	return d.stop(err)
}
