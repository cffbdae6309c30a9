package main

import (
	"context"
	"errors"
	"fmt"
	"os"
)

var (
	pythonSteps = [2]string{`# pipeline
import wmill

def main(seed: int):
    wmill.write_s3_file("s3:///chain/0", str(seed).encode())
`, `# pipeline
# on s3:///chain/%[1]d
import wmill

def main():
    value = int(wmill.load_s3_file("s3:///chain/%[1]d"))
    wmill.write_s3_file("s3:///chain/%[2]d", str(value + 1).encode())
`}
	typeScriptSteps = [2]string{`// pipeline
import * as wmill from "windmill-client";

export async function main(seed: number) {
  await wmill.writeS3File("s3:///chain/0", String(seed));
}
`, `// pipeline
// on s3:///chain/%[1]d
import * as wmill from "windmill-client";

export async function main() {
  const value = Number(new TextDecoder().decode(await wmill.loadS3File("s3:///chain/%[1]d")));
  await wmill.writeS3File("s3:///chain/%[2]d", String(value + 1));
}
`}
)

func lastStepIn(folder string) (string, error) {
	value, err := os.ReadFile(fmt.Sprintf("%s/%d", folder, steps-1))
	return string(value), err
}

func (w workspace) scriptChain(name, suffix string, sources [2]string) (*contender, error) {
	err := w.write("s0"+suffix, sources[0])
	for i := 1; i < steps; i++ {
		err = errors.Join(err, w.write(fmt.Sprint("s", i, suffix), fmt.Sprintf(sources[1], i-1, i)))
	}
	return &contender{name: name, work: func(t *trial) (string, error) {
		return resultOf(w.runSeeded(t, steps), lastStepIn, w.path(".millrace/storage/chain"))
	}}, err
}

// pythonChain runs 40 steps, each of which reads the object before and lands one.
func pythonChain(ctx context.Context, w workspace) (comparison, error) {
	python, pythonErr := w.subfolder("python").scriptChain("Millrace", ".py", pythonSteps)
	typeScript, typeScriptErr := w.subfolder("typescript").scriptChain("Millrace, in TypeScript", ".ts", typeScriptSteps)
	dagster, dagsterErr := w.install(ctx, "dagster", dagsterPackages)
	prefect, prefectErr := w.install(ctx, "prefect", prefectPackages)
	if err := errors.Join(pythonErr, typeScriptErr, dagsterErr, prefectErr); err != nil {
		return comparison{}, err
	}
	landing := func(p *peer, script ...any) func(*trial) (string, error) {
		return func(t *trial) (string, error) {
			folder, err := os.MkdirTemp(p.dir, "landed")
			if err == nil {
				_, err = t.run(p.command(ctx, append(script, steps, t.round, folder)...))
			}
			return resultOf(err, lastStepIn, folder)
		}
	}
	// The targets are the measured ratios, 3.2 and 2.5, less 15% for noise.
	return comparison{name: "A chain of 40 Python steps", contenders: []*contender{
		python, typeScript,
		{name: "Dagster, in one process", minSpeedup: 2.7, work: landing(&dagster, "peers/dagster_chain.py", "one-process")},
		{name: "Prefect, in one process", minSpeedup: 2.1, work: landing(&prefect, "peers/prefect_chain.py")},
		{name: "Dagster, a process for each", slow: true, work: landing(&dagster, "peers/dagster_chain.py", "default")},
	}}, prefect.servePrefect(ctx)
}
