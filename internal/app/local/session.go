// Package local runs a workspace on one machine. The first command locks
// .millrace/ and hosts NATS, a dispatcher and a worker; later ones join it.
package local

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/httpapi"
	"github.com/millrace/millrace/internal/protocol/client"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage/disk"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	addressFormat = 1
	joinPause     = 20 * time.Millisecond
	// quietWait is how long a command waits before it says what for.
	quietWait = 2 * time.Second
	// readerTimeout is how long a command that starts work lets one that does not finish, rather than keep it waiting as its host.
	readerTimeout = 10 * time.Second
)

// Options describe a local command.
type Options struct {
	Settings *settings.Settings
	Slots    int
	Logger   *zap.Logger
	// Progress is told of installs and waits.
	Progress io.Writer
	// WarmEngine starts DuckDB beside the rest, for a command that is sure to run SQL.
	WarmEngine bool
	// StartsWork is set for a command that may last as long as the runs that it starts.
	StartsWork bool
	// Writes is set for a command that is sure to change something, which then need not start by only reading.
	Writes bool
}

// address is how to reach the host. Its file is readable only by its owner.
type address struct {
	Format int    `json:"format"`
	URL    string `json:"url"`
	Token  string `json:"token"`
	// ShortLived is set if the host's own command starts no work.
	ShortLived bool `json:"brief,omitempty"`
}

// Session is one command's part in a workspace.
type Session struct {
	*client.Client
	options Options
	id      string
	address address

	// A session has either a host and its lock, or a connection to another command's.
	host *host
	lock *flock.Flock
	link io.Closer
}

func describe(s *settings.Settings) leader.Installation {
	installation := leader.Describe(s)
	installation["the workspace id"] = s.Workspace
	return installation
}

func lockFile(s *settings.Settings) string { return filepath.Join(s.StateDir, "lock") }

// WasHosted reports whether any command has hosted the workspace, which has no event log until then.
func WasHosted(s *settings.Settings) bool {
	_, err := os.Stat(lockFile(s))
	return err == nil
}

// Open hosts the workspace, or joins the command that does.
func Open(ctx context.Context, o Options) (*Session, error) {
	if err := makeStateDir(o.Settings.StateDir); err != nil {
		return nil, disk.Explain(err, o.Settings)
	}
	s := &Session{options: o, id: rand.Text(), lock: flock.New(lockFile(o.Settings))}
	for began, notice := time.Now(), time.After(quietWait); ; {
		locked, err := s.lock.TryLock()
		if err != nil {
			return nil, fmt.Errorf("lock %s: %w", s.lock.Path(), err)
		}
		if locked {
			if err := s.startHosting(ctx); err != nil {
				return nil, errors.Join(err, s.lock.Unlock())
			}
			return s, nil
		}
		// The holder may be starting or stopping, and the address an earlier one's.
		err = s.join(ctx, o.StartsWork && time.Since(began) < readerTimeout)
		if err == nil || errors.Is(err, diagnostic.Conflict) {
			return s, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-notice:
			fmt.Fprintf(o.Progress, "Waiting for the command that holds %s\n", s.lock.Path())
		case <-time.After(joinPause):
		}
	}
}

func makeStateDir(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	ignore := filepath.Join(dir, ".gitignore")
	if _, err := os.Stat(ignore); err == nil {
		return nil
	}
	return os.WriteFile(ignore, []byte("*\n"), 0o644)
}

func (s *Session) addressFile() string {
	return filepath.Join(s.options.Settings.StateDir, "address.json")
}

func (s *Session) connect(to address) {
	s.address = to
	s.Client = client.New(client.Options{
		URL: to.URL, Token: to.Token, Workspace: s.options.Settings.Workspace, Header: http.Header{commandHeader: {s.id}},
	})
}

func (s *Session) startHosting(ctx context.Context) (err error) {
	if err := os.Remove(s.addressFile()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if s.host, err = startHost(ctx, s.options); err != nil {
		return err
	}
	s.host.enter(s.id)
	s.connect(s.host.address)
	s.address.ShortLived = !s.options.StartsWork
	published, err := json.Marshal(s.address)
	if err == nil {
		err = os.WriteFile(s.addressFile(), published, 0o600)
	}
	if err != nil {
		return errors.Join(disk.Explain(err, s.options.Settings), s.host.stop())
	}
	return nil
}

var errShortLivedHost = errors.New("the host is about to finish")

func (s *Session) join(ctx context.Context, waitForShortLived bool) error {
	var published address
	data, err := os.ReadFile(s.addressFile())
	if err = errors.Join(err, json.Unmarshal(data, &published)); err != nil {
		return err
	}
	if published.Format != addressFormat {
		return diagnostic.Conflict.New("another version of Millrace is using this workspace").WithFix("stop it first")
	}
	if published.ShortLived && waitForShortLived {
		return errShortLivedHost
	}
	s.connect(published)
	body, err := json.Marshal(describe(s.options.Settings))
	if err != nil {
		return err
	}
	// The link must outlast an interrupt, after which the command still cancels its runs.
	linked, unlink := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, unlink)()
	s.link, err = s.Open(linked, http.MethodPost, "/local/join", body)
	return err
}

// GoLive starts the schedules and triggers of the scripts whose paths start with prefix; with remote, also triggers beyond loopback.
// It returns how many unfinished runs and due nodes it resumed.
func (s *Session) GoLive(ctx context.Context, prefix string, remote bool) (resumed int, err error) {
	answer, err := s.Open(ctx, http.MethodPost, fmt.Sprintf("/local/live?remote=%t&prefix=%s", remote, url.QueryEscape(prefix)), nil)
	if err != nil {
		return 0, err
	}
	defer answer.Close()
	return resumed, json.NewDecoder(answer).Decode(&resumed)
}

// StopWork stops work from starting for this command. After GoLive, it also cancels what no other command wants.
func (s *Session) StopWork(ctx context.Context) error {
	return s.post(ctx, "/local/stop-work")
}

// OwnsPrivateStores reports whether the host may write, and no other workspace can share what it writes.
func (s *Session) OwnsPrivateStores() bool {
	return ownership.SelfContained(s.options.Settings) && (s.host == nil || s.host.Owns())
}

// TakeOver makes this workspace the owner of its storage and its lakes, whoever had them.
func (s *Session) TakeOver(ctx context.Context) error {
	return s.post(ctx, "/local/take-over")
}

func (s *Session) post(ctx context.Context, path string) error {
	answer, err := s.Open(ctx, http.MethodPost, path, nil)
	if err != nil {
		return err
	}
	return answer.Close()
}

// Proxy returns a server that passes this user's requests on to the host's API, and asks for no token.
func (s *Session) Proxy() (*http.Server, error) {
	target, err := url.Parse(s.address.URL)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/local/", http.NotFoundHandler())
	mux.Handle("/", &httputil.ReverseProxy{
		ErrorLog: zap.NewStdLog(s.options.Logger),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Host = r.In.Host
			r.Out.Header.Set(httpapi.ProxyHeader, s.address.Token)
			r.Out.Header.Del(commandHeader)
		},
	})
	return httpapi.NewHTTPServer(httpapi.RequireOwner(httpapi.RequireLoopback(mux))), nil
}

// Close leaves the workspace. A host first waits for the commands that have joined it, unless the context ends.
func (s *Session) Close(ctx context.Context) error {
	s.Client.Close()
	if s.host == nil {
		return s.link.Close()
	}
	s.host.leave(s.id)
	for notice := time.After(quietWait); !s.host.closeIfAlone() && ctx.Err() == nil; {
		select {
		case <-s.host.left:
		case <-ctx.Done():
		case <-notice:
			fmt.Fprintln(s.options.Progress, "Done; staying until the other commands in this workspace finish.")
		}
	}
	return errors.Join(s.host.stop(), os.RemoveAll(s.addressFile()), s.lock.Unlock())
}
