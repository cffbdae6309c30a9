package runner_test

import (
	"strings"
	"testing"
)

const bash language = ".sh"

func TestBashArgumentsAndResults(t *testing.T) {
	t.Parallel()
	f := newFixture(t, bash)
	f.args = `{"a": "x  y", "b": {"k": [1]}, "c": null, "d": "", "large": "` + strings.Repeat("x", 200<<10) + `"}`
	for source, want := range map[string]string{
		"b=\"$2\"\na=\"$1\"\nc=\"${3:-none}\" # why\nd=\"$4\"\necho \"$a|$b|$c|$d|$#\"": `"x  y|{\"k\": [1]}|none||4"`,
		"large=\"$1\"\necho ${#large}":                            `"204800"`,
		"echo one; echo two >&2":                                  `"two"`,
		"echo ignored; printf 'a\\nb' > result.out":               `"a\nb"`,
		"echo no > result.out; echo '[1, 2]' > result.json":       `[1,2]`,
		"\uFEFF: > result.json; printf last; exit 0; echo never":  `"last"`,
		"sleep 3600 & false || true":                              `""`,
		`set -u; [[ ${BASH_SOURCE[0]} == "$0" ]] && bash -c 'ls'`: `""`,
	} {
		equal(t, f.result("", source), want)
	}
}

func TestBashFailuresNameTheirLine(t *testing.T) {
	t.Parallel()
	f := newFixture(t, bash)
	f.args = `{"text": "a\u0000b"}`
	for source, want := range map[string]string{
		"true\nfalse\necho unreached":          ":2: `false` failed with status 1",
		"step() {\n  test -f nothing\n}\nstep": ":2: `test -f nothing` failed with status 1",
		"false || true\n\nexit 3":              ":3: the script exited with status 3",
		"true\nno-such-program":                ":2: no-such-program: command not found",
		"true\nif then":                        ":2: syntax error near unexpected token `then'",
		"set -u\necho $unknown":                ":2: unknown: unbound variable",
		"echo '{' > result.json":               ": result.json is not JSON",
		"kill -SEGV $$":                        ": the script's process was killed by SIGSEGV",
		"text=\"$1\"":                          ": the argument text holds a NUL character",
	} {
		contains(t, f.failure("", source).Error(), bash.file()+want)
	}
}
