package runner

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// bashLauncher starts Bash on one script. Bash starts too fast to be worth keeping warm.
type bashLauncher struct {
	work    *workDir
	request Request
	// job is set by launch.
	job job
}

func (l *bashLauncher) launch(_ context.Context, folder runFolder, pipes childPipes) (int, func() exit, error) {
	var err error
	if l.job, err = stage(folder, l.request); err != nil {
		return 0, nil, err
	}
	script := filepath.Join(l.job.Root, l.job.File)
	// Bash would take a byte-order mark for a command.
	if err := os.WriteFile(script, []byte(l.request.Deployment.Source(l.request.Script)), 0o600); err != nil {
		return 0, nil, err
	}
	cmd := exec.Command("bash", script)
	cmd.Env = append(baseVariables(folder.home()), "BASH_ENV="+escapeForExpansion.Replace(filepath.Join(l.work.program("bash"), "prelude.sh")))
	pid, wait, err := startCommand(cmd, folder, pipes)
	if errors.Is(err, exec.ErrNotFound) {
		return 0, nil, diagnostic.ScriptError.New("the worker has no bash on its PATH").WithFix("install Bash on the worker")
	}
	return pid, wait, err
}

func (l *bashLauncher) close() {}

// escapeForExpansion is needed because Bash expands BASH_ENV as if it stood in double quotes.
var escapeForExpansion = strings.NewReplacer(`\`, `\\`, `$`, `\$`, "`", "\\`", `"`, `\"`)

// failureFile is where the prelude records the last command that failed.
func (f runFolder) failureFile() string { return filepath.Join(string(f), "place") }

// bashJob encodes a job as the prelude reads it.
func bashJob(folder runFolder, j job) ([]byte, error) {
	words := []string{folder.failureFile()}
	for name, value := range j.Env {
		words = append(words, name+"="+value)
	}
	words = append(words, "")
	for _, param := range j.Params {
		var text string
		if value := j.Args[param.Name]; len(value) > 0 && json.Unmarshal(value, &text) != nil {
			text = string(value)
		}
		if strings.ContainsRune(text, 0) {
			return nil, diagnostic.ScriptError.Errorf("the argument %s holds a NUL character, which Bash cannot take", param.Name).WithFix("pass it as base64").WithoutRetry()
		}
		words = append(words, text)
	}
	return []byte(strings.Join(words, "\x00") + "\x00"), nil
}

// runBash takes the outcome from the exit status, since Bash sends no report.
func runBash(ctx context.Context, p *process, j job, log io.Writer) (json.RawMessage, error) {
	words, err := bashJob(p.folder, j)
	if err != nil {
		return nil, err
	}
	var tail logTail
	if _, err := p.run(ctx, words, io.MultiWriter(&tail, log)); err != nil {
		return nil, err
	}
	switch status := p.exit.status; {
	case !p.exit.known || status.Signaled():
		return nil, crashFailure(p.exit)
	case status.ExitStatus() != 0:
		return nil, bashFailure(p.folder, j.File, status.ExitStatus(), string(tail))
	}
	return bashResult(j.Home, tail)
}

// lastLineLimit is the longest line of output that can be a result.
const lastLineLimit = 4 << 20

// logTail keeps at least the last lastLineLimit bytes written to it.
type logTail []byte

func (t *logTail) Write(p []byte) (int, error) {
	if *t = append(*t, p...); len(*t) > 2*lastLineLimit {
		*t = (*t)[:copy(*t, (*t)[len(*t)-lastLineLimit-2:])]
	}
	return len(p), nil
}

func bashResult(home string, tail logTail) (json.RawMessage, error) {
	switch text, err := readResultFile(filepath.Join(home, "result.json")); {
	case err != nil:
		return nil, err
	case len(bytes.TrimSpace(text)) > 0:
		var compact bytes.Buffer
		if err := json.Compact(&compact, text); err != nil {
			return nil, diagnostic.ScriptError.New("result.json is not JSON: " + err.Error()).WithFix("write valid JSON, or write plain text to result.out")
		}
		return compact.Bytes(), nil
	}
	switch text, err := readResultFile(filepath.Join(home, "result.out")); {
	case err != nil:
		return nil, err
	case len(text) > 0:
		return json.Marshal(string(text))
	}
	printed := bytes.TrimSuffix(tail, []byte("\n"))
	return json.Marshal(strings.TrimSpace(string(printed[bytes.LastIndexByte(printed, '\n')+1:])))
}

func readResultFile(path string) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist), err == nil && !info.Mode().IsRegular():
		return nil, nil
	case err == nil && info.Size() >= reportLimit:
		return nil, errLargeResult()
	}
	return os.ReadFile(path)
}

// bashFailure takes the line from the prelude's record, or else from Bash's own last complaint, such as a syntax error.
func bashFailure(folder runFolder, file string, status int, printed string) *jobs.Failure {
	script := filepath.Join(folder.code(), file)
	failure := jobs.NewFailure(diagnostic.ScriptError.Errorf("the script exited with status %d", status))
	// A syntax error takes two lines, of which the second quotes the source.
	complaint := regexp.MustCompile(regexp.QuoteMeta(script) + `: line (\d+): (.*)\n(?:` + regexp.QuoteMeta(script) + ": line \\d+: `.*\n)?$")
	var cause string
	if found := complaint.FindStringSubmatch(printed[max(0, len(printed)-stackLimit):]); found != nil {
		failure.Line, _ = strconv.Atoi(found[1])
		cause = found[2]
	}
	record, _ := os.ReadFile(folder.failureFile())
	if noted := strings.Split(string(record), "\x00"); len(noted) > 3 && noted[0] == strconv.Itoa(status) && noted[2] == script && cause == "" {
		failure.Line, _ = strconv.Atoi(noted[1])
		if command := noted[3]; command != "exit" && !strings.HasPrefix(command, "builtin exit") {
			cause = fmt.Sprintf("`%s` failed with status %d", command, status)
		}
	}
	failure.Message = cmp.Or(cause, failure.Message)
	return failure
}
