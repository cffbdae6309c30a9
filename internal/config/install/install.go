// Package install fetches programs, packages and extensions into the cache, by download or with the machine's package tools.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/hashicorp/go-retryablehttp"
)

const (
	lockPoll        = 20 * time.Millisecond
	downloadTimeout = 10 * time.Minute
	replyTimeout    = 10 * time.Second
)

// Lock waits until no other process is installing under the given lock file, whose folder it makes.
func Lock(ctx context.Context, path string) (io.Closer, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("make the cache (MILLRACE_CACHE_DIR moves it): %w", err)
	}
	lock := flock.New(path)
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return nil, fmt.Errorf("wait for another install: %w", err)
	}
	return lock, nil
}

// Download passes the body at a URL to read. It gives up soon, because the caller may have a second source.
func Download(ctx context.Context, url string, read func(body io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	request, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	client := retryablehttp.NewClient()
	client.Logger, client.RetryMax, client.RetryWaitMin = nil, 1, 200*time.Millisecond
	client.HTTPClient.Transport.(*http.Transport).ResponseHeaderTimeout = replyTimeout
	defer client.HTTPClient.CloseIdleConnections()
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", url, response.Status)
	}
	if err := read(response.Body); err != nil {
		return fmt.Errorf("GET %s: %w", url, err)
	}
	return nil
}

// Save writes a new file, and syncs it.
func Save(content io.Reader, target string, mode os.FileMode) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}

// causeLines is how much of a failed installer's output is kept.
const causeLines = 20

// Error says that an installer ran, and failed.
type Error struct {
	Installer string
	// Cause is the end of what it printed.
	Cause string
}

func (e *Error) Error() string { return e.Installer + ": " + e.Cause }

// Run runs a package tool in dir, and lets the user's own variables override the defaults.
func Run(ctx context.Context, dir string, defaults []string, command ...string) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir = dir
	// Neither of pip's settings is meant for files that go to a folder of their own.
	cmd.Env = slices.Concat(defaults, installerVariables(), []string{"NO_COLOR=1", "PIP_REQUIRE_VIRTUALENV=0", "PIP_USER=0"})
	// Installers start compilers and interpreters, which a cancel must stop too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	name := filepath.Base(command[0])
	var exited *exec.ExitError
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.As(err, &exited):
		lines := strings.Split(strings.TrimSpace(string(output)), "\n")
		return &Error{Installer: name, Cause: cmp.Or(strings.Join(lines[max(0, len(lines)-causeLines):], "\n"), err.Error())}
	}
	return fmt.Errorf("start %s: %w", name, err)
}

// RunFirst tries the commands in order, until one succeeds.
func RunFirst(ctx context.Context, dir string, commands [][]string) error {
	var failures []error
	for _, command := range commands {
		err := Run(ctx, dir, nil, command...)
		if err == nil || ctx.Err() != nil {
			return err
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// PipCommands gives the ways in which this machine can run pip with the given arguments.
func PipCommands(ctx context.Context, arguments ...string) (commands [][]string) {
	for _, pip := range []string{"pip3", "pip"} {
		if OnPath(pip) {
			commands = append(commands, append([]string{pip}, arguments...))
		}
	}
	// Some systems ship a Python without pip.
	if len(commands) == 0 && exec.CommandContext(ctx, "python3", "-m", "pip", "--version").Run() == nil {
		commands = append(commands, append([]string{"python3", "-m", "pip"}, arguments...))
	}
	return commands
}

// OnPath reports whether PATH has the named program.
func OnPath(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

var (
	networkNames = strings.Fields(`
		SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS AWS_CA_BUNDLE HTTPLIB2_CA_CERTS
		GRPC_DEFAULT_SSL_ROOTS_FILE_PATH GIT_SSL_CAINFO NIX_SSL_CERT_FILE HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY`)
	installerNames = strings.Fields(`
		PATH HOME USER TMPDIR LANG NETRC SSL_CLIENT_CERT SSH_AUTH_SOCK NODE_AUTH_TOKEN DO_NOT_TRACK
		CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS PKG_CONFIG_PATH LD_LIBRARY_PATH SDKROOT`)
	// installerPrefixes cover the package tools, and the version managers whose shims stand in for them.
	installerPrefixes = strings.Fields(`UV_ PIP_ NPM_ BUN_ XDG_ PYENV_ ASDF_ MISE_ NVM_ VOLTA_`)
)

// NetworkVariables gives this process's certificate and proxy variables, as NAME=value.
func NetworkVariables() []string {
	return variablesWhere(func(name string) bool { return slices.Contains(networkNames, name) })
}

// installerVariables leaves out the worker's own secrets, because installing a package can run its code.
func installerVariables() []string {
	return append(NetworkVariables(), variablesWhere(func(name string) bool {
		return slices.Contains(installerNames, name) ||
			slices.ContainsFunc(installerPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})...)
}

// variablesWhere offers each name in upper case, since proxy and npm variables come in both.
func variablesWhere(wanted func(name string) bool) []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !wanted(strings.ToUpper(name))
	})
}
