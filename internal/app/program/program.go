// Package program is what the three programs share at their edge: flags that
// also read the environment, logging, signals and exit statuses.
package program

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"github.com/millrace/millrace/internal/config/version"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Exit statuses.
const (
	ExitFailed = 1
	ExitUsage  = 2
)

// Usagef reports a mistake on the command line.
func Usagef(format string, args ...any) *diagnostic.Diagnostic {
	return diagnostic.Usage.Errorf(format, args...)
}

// ErrReported fails a command that has already said why.
var ErrReported = errors.New("failed")

// Execute runs a command line and returns the exit status.
func Execute(root *cobra.Command, stderr io.Writer) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = fmt.Sprintf("%s (DuckDB %s, %s/%s)", version.Name(), strings.TrimPrefix(extensions.DuckDBVersion, "v"), runtime.GOOS, runtime.GOARCH)
	root.CompletionOptions.DisableDefaultCmd = true
	// Cobra gives plain errors for a wrong command line, so they are told by their coming before any RunE.
	began := false
	var watch func(*cobra.Command)
	watch = func(c *cobra.Command) {
		if run := c.RunE; run != nil {
			c.RunE = func(c *cobra.Command, args []string) error { began = true; return run(c, args) }
		}
		for _, child := range c.Commands() {
			watch(child)
		}
	}
	watch(root)
	command, err := root.ExecuteC()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, ErrReported):
		return ExitFailed
	case !began:
		fmt.Fprintf(stderr, "%v\nRun `%s --help` for usage.\n", strings.TrimSpace(err.Error()), command.CommandPath())
		return ExitUsage
	}
	fmt.Fprintln(stderr, err)
	if errors.Is(err, diagnostic.Usage) {
		return ExitUsage
	}
	return ExitFailed
}

// Variable is the environment variable that stands in for a flag.
func Variable(flag string) string {
	return "MILLRACE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// ReadEnvironment sets each flag that was not given from its variable. With names, it sets only those.
func ReadEnvironment(flags *pflag.FlagSet, names ...string) (err error) {
	read := func(flag *pflag.Flag) {
		if value := os.Getenv(Variable(flag.Name)); value != "" && !flag.Changed && flag.Name != "version" && flag.Name != "help" {
			if bad := flag.Value.Set(value); bad != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", Variable(flag.Name), bad))
			}
		}
	}
	if len(names) == 0 {
		flags.VisitAll(read)
	}
	for _, name := range names {
		if flag := flags.Lookup(name); flag != nil {
			read(flag)
		}
	}
	return err
}

// Signals returns two contexts: the first ends at the first SIGINT or SIGTERM, and the second at the next.
// A third signal ends the process.
func Signals() (first, second context.Context, release func()) {
	first, endFirst := context.WithCancel(context.Background())
	second, endSecond := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		for _, end := range []func(){endFirst, endSecond} {
			select {
			case <-signals:
				end()
			case <-second.Done():
			}
		}
	}()
	return first, second, func() { endFirst(); endSecond() }
}

// NewLogger logs at the named level and above, as JSON or as lines for people.
func NewLogger(out io.Writer, level string, asJSON bool) (*zap.Logger, error) {
	threshold, err := zapcore.ParseLevel(level)
	if err != nil {
		return nil, Usagef("%q is not a log level: use debug, info, warn or error", level)
	}
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime, config.EncodeDuration = zapcore.RFC3339NanoTimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(config)
	if !asJSON {
		config.EncodeTime = zapcore.TimeEncoderOfLayout("15:04:05.000")
		encoder = zapcore.NewConsoleEncoder(config)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(out)), threshold)), nil
}

// IsTerminal reports whether a person is likely to be watching the stream.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}
