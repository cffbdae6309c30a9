package runner

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/config/install"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// A failure travels in an event, so an exception that quotes its data is cut short.
const (
	messageLimit = 4 << 10
	stackLimit   = 16 << 10
)

// locateFailure gives a script's failure its file, and masks and shortens its text. Any other error passes through.
func locateFailure(err error, request Request) error {
	failure, ok := jobs.AsFailure(err)
	if failed, is := errors.AsType[*install.Error](err); is {
		failure = jobs.NewFailure(installFailure(failed, request))
	} else if !ok {
		return err
	}
	if failure.File == "" {
		failure.File = request.Script.File
	}
	failure.Message = truncateMiddle(request.Mask.Text(failure.Message), messageLimit)
	failure.Stack = truncateMiddle(request.Mask.Text(failure.Stack), stackLimit)
	return failure
}

func truncateMiddle(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit/2]+" … "+text[len(text)-limit/2:], "")
}

// crashFailure is for a process that ended without a report.
func crashFailure(ended exit) *diagnostic.Diagnostic {
	switch status := ended.status; {
	case !ended.known:
		return diagnostic.ScriptError.New("the script's process ended before main returned")
	case !status.Signaled():
		return diagnostic.ScriptError.Errorf("the script's process exited with status %d before main returned", status.ExitStatus())
	case status.Signal() == syscall.SIGKILL:
		return diagnostic.ScriptError.New("the script's process was killed by SIGKILL").WithFix("if it ran out of memory, have it hold less at once, or give the worker more")
	default:
		return diagnostic.ScriptError.Errorf("the script's process was killed by %s (%s)", unix.SignalName(status.Signal()), status.Signal())
	}
}

func installFailure(failed *install.Error, request Request) *diagnostic.Diagnostic {
	script := request.Script
	failure := diagnostic.ScriptError.New("the script's dependencies cannot be installed: " + failed.Error()).
		WithFix("check the package's name and version, and that the worker can reach the registry")
	if script.Language == deploy.Python {
		failure.Fix += "; if the package is not named like its module, add `# pin: <package>` to the import"
	}
	for _, file := range slices.Concat([]string{script.File}, script.Imports) {
		for _, wanted := range requirementsOf(script.Language, workspace.Text(request.Deployment.Files[file])) {
			if mentions(failed.Cause, wanted.name) {
				failure.File, failure.Line = file, wanted.line
				return failure
			}
		}
	}
	if script.PythonVersion != "" && strings.Contains(failed.Cause, script.PythonVersion) {
		failure.Fix = "install Python " + script.PythonVersion + " on the worker, or ask for another version"
	}
	return failure
}

// requirement is a line that asks for a package.
type requirement struct {
	name string
	line int
}

var projectName = regexp.MustCompile(`^[\w.-]+`)

// requirementsOf lists comments before imports, since a comment overrides what an import implies.
func requirementsOf(language deploy.Language, source string) []requirement {
	var found []requirement
	if language != deploy.Python {
		for _, imported := range infer.TypeScript(source).Imports {
			if name, _, isPackage := infer.NPMPackage(imported.Module); isPackage {
				found = append(found, requirement{name, imported.Line})
			}
		}
		return found
	}
	lines := strings.Split(source, "\n")
	for _, specifier := range infer.PythonRequirements(source).Specifiers {
		index := slices.IndexFunc(lines, func(line string) bool { return strings.Trim(line, "# \t\r") == specifier })
		found = append(found, requirement{projectName.FindString(specifier), index + 1})
	}
	for _, imported := range infer.Python(source).Imports {
		for _, specifier := range infer.PyPIPackages(imported) {
			found = append(found, requirement{projectName.FindString(specifier), imported.Line})
		}
	}
	return found
}

// mentions reports whether an installer's text names a package, in any of the spellings that PyPI takes as one.
func mentions(text, name string) bool {
	normal := strings.NewReplacer("_", "-", ".", "-")
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return strings.ContainsRune(" \t\n`'\"()[],:;<>=!~", r) })
	name = normal.Replace(strings.ToLower(name))
	return slices.ContainsFunc(words, func(word string) bool {
		word = normal.Replace(strings.TrimSuffix(word, "."))
		return word == name || strings.HasPrefix(word, name+"@")
	})
}
