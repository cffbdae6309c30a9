package test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// setVariable pipes a value into the command, as a user would.
func (w *workspace) setVariable(value string, args ...string) *process {
	w.t.Helper()
	command := []string{"-c", `printf '%s\n' "$VALUE" | "$0" variable set "$@"`, filepath.Join(binDir, "millrace")}
	return launch(w.t, w.dir, append([]string{"VALUE=" + value}, w.env...), "/bin/sh", append(command, args...)...)
}

// expectNoPlainText looks for a secret in every file that Millrace keeps.
func (w *workspace) expectNoPlainText(secret string) {
	w.t.Helper()
	noError(w.t, filepath.WalkDir(w.path(".millrace"), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(readFile(name), secret) {
			w.t.Errorf("%s holds a secret as plain text", name)
		}
		return err
	}))
}

func TestSecretsAreSealedAtRestAndMaskedEverywhere(t *testing.T) {
	t.Parallel()
	const core = "tr0ub4dor"
	const token, password = `"` + core + `"/é&token`, core + "-of-the-database"
	db := newDatabase(t, "SELECT")
	authored := func(script string) string {
		return schedule("f/p/"+script, "0 0 0 1 1 *") + "args: {token: '$var:f/p/token'}\n"
	}
	w := newWorkspace(t, files{
		"millrace.yaml":        "variables:\n  f/p/fixed: one\n",
		"f/p/db.resource.yaml": db.resource("$var:f/p/password"),
		"f/p/returns.py": `
# pipeline
import json, wmill
def main():
    token, db = wmill.get_variable("f/p/token"), wmill.get_resource("f/p/db")
    print("token:", token, json.dumps(token), db)
    return {"token": token, "length": len(token), "password": db["password"], "plain": wmill.get_variable("f/p/plain")}`,
		"f/p/throws.ts":            "// pipeline\nexport function main(token: string) { throw new Error('refused ' + token) }",
		"f/p/prints.sh":            "# pipeline\ntoken=\"$1\"\nprintf '%s' \"${token:0:5}\"; sleep 0.1; echo \"${token:5} ${#token}\"",
		"f/p/casts.pg.sql":         "-- pipeline\n-- database f/p/db\n-- $1 token\nSELECT $1::text::int",
		"f/p/errs.sql":             "-- pipeline\n-- $token (text)\nSELECT error('refused ' || $token)",
		"f/p/throws.schedule.yaml": authored("throws"), "f/p/prints.schedule.yaml": authored("prints"),
		"f/p/casts.schedule.yaml": authored("casts"), "f/p/errs.schedule.yaml": authored("errs"),
	})
	w.setVariable("an earlier value", "f/p/token", "--secret").expectExit(0).says("The secret f/p/token is set")
	w.setVariable(token, "f/p/token").expectExit(0).says("The secret f/p/token is set")
	w.setVariable(password, "f/p/password", "--secret").expectExit(0)
	w.setVariable("in the open", "f/p/plain").expectExit(0)
	w.setVariable("two", "f/p/fixed").expectExit(1).says("is fixed by millrace.yaml")
	w.setVariable("x", "token").expectExit(2).says("f/<folder>/<name>")
	w.exits(2, "variable", "set", "f/p/empty").says("no value was given")

	p := w.startRun().expectExit(1)
	done := p.runs().expect("returns:succeeded prints:succeeded throws:failed casts:failed errs:failed")
	done.only("returns").expectResult(t, `{"token": "***", "length": 19, "password": "***", "plain": "in the open"}`)
	done.only("prints").expectResult(t, `"*** 19"`)
	shown := p.String()
	for _, one := range done.Runs {
		log := w.ok("runs", "logs", one.ID)
		contains(t, log, "***")
		shown += log + w.ok("runs", "show", one.ID, "--json")
	}
	if strings.Contains(shown, core) {
		t.Errorf("a secret is shown:\n%s", shown)
	}
	w.expectNoPlainText(core)
	if mode := must(os.Stat(w.path(".millrace/secret.key"))).Mode().Perm(); mode != 0o600 {
		t.Errorf("the key file has the mode %v", mode)
	}

	w.env = []string{"MILLRACE_SECRET_KEYS=" + strings.Repeat("A", 43) + "="}
	contains(t, w.runFails("--from", "prints").only("prints").Error, "MILLRACE_SECRET_KEYS")
	w.setVariable("under the new key", "f/p/token", "--secret").expectExit(0)
	w.run("--from", "prints").only("prints").expectResult(t, `"*** 17"`)
}
