package cli

import (
	"cmp"
	"crypto/x509"
	"errors"
	"os"

	"github.com/millrace/millrace/internal/app/local"
	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/app/service"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/client"
	"github.com/millrace/millrace/internal/worker/dbt"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// fleetRetries spans about three seconds.
const fleetRetries = 5

func (a *app) isRemote() bool { return a.server != "" && !a.local }

func (a *app) root() (string, error) {
	if info, err := os.Stat(a.dir); err != nil || !info.IsDir() {
		return "", program.Usagef("%s is not a folder", a.dir)
	}
	return workspace.FindRoot(a.dir)
}

func (a *app) settings() (*settings.Settings, error) {
	root, err := a.root()
	if err != nil {
		return nil, err
	}
	return settings.Load(root, a.config)
}

func (a *app) files() (map[string][]byte, error) {
	root, err := a.root()
	if err != nil {
		return nil, err
	}
	files, err := workspace.Read(root)
	if files == nil {
		files = map[string][]byte{}
	}
	if err != nil {
		return files, err
	}
	return files, dbt.AddGraphs(a.ctx, files, a.screen)
}

// tree is the compiled working tree, and the settings that it would run with.
type tree struct {
	*deploy.Deployment
	settings *settings.Settings
}

// readTree compiles the working tree, without starting a host.
func (a *app) readTree() (tree, error) {
	s, err := a.settings()
	if err != nil {
		return tree{}, err
	}
	files, err := a.files()
	if err != nil {
		return tree{}, err
	}
	return tree{deploy.Compile(files, s), s}, nil
}

func (a *app) compile() (*deploy.Deployment, error) {
	w, err := a.readTree()
	return w.Deployment, err
}

// target is the fleet, or the workspace on this machine.
type target struct {
	*client.Client
	// session is nil for a fleet.
	session *local.Session
}

// hostOptions set up the dispatcher and worker that the first command in a workspace runs in its own process, as the host.
type hostOptions struct {
	slots int
	// warmEngine starts DuckDB before the first query asks for it.
	warmEngine bool
	startsWork bool
	// dryRun is set for a command that would start work, and changes nothing.
	dryRun bool
}

// withTarget runs a command's body against its target.
func (a *app) withTarget(h hostOptions, body func(target) error) error {
	if a.isRemote() {
		authorities, err := a.rootCAs()
		if err != nil {
			return err
		}
		c := client.New(client.Options{URL: a.server, Token: a.token, Retries: fleetRetries, Authorities: authorities})
		defer c.Close()
		return body(target{Client: c})
	}
	if h.slots < 0 {
		return program.Usagef("--slots must be at least 1")
	}
	s, err := a.settings()
	if err != nil {
		return err
	}
	logger, err := program.NewLogger(a.screen, a.logLevel, false)
	if err != nil {
		return err
	}
	session, err := local.Open(a.ctx, local.Options{
		Settings: s, Slots: cmp.Or(h.slots, service.DefaultSlots()), Logger: logger, Progress: a.screen, WarmEngine: h.warmEngine, StartsWork: h.startsWork,
		Writes: h.startsWork && !h.dryRun,
	})
	if err != nil {
		return err
	}
	err = body(target{Client: session.Client, session: session})
	if errors.Is(err, diagnostic.NoAnswer) && a.ctx.Err() == nil {
		err = diagnostic.NoAnswer.New("the command that was hosting this workspace has gone").WithFix("run this command again, which resumes unfinished work")
	}
	return errors.Join(err, session.Close(a.abort))
}

// rootCAs is nil if only the system's are trusted.
func (a *app) rootCAs() (*x509.CertPool, error) {
	if a.caCertFile == "" {
		return nil, nil
	}
	text, err := os.ReadFile(a.caCertFile)
	if err != nil {
		return nil, program.Usagef("--ca-cert: %w", err)
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	if !pool.AppendCertsFromPEM(text) {
		return nil, program.Usagef("--ca-cert: %s holds no certificate in PEM", a.caCertFile)
	}
	return pool, nil
}

// workingTree is the files that go with a local request. A fleet keeps its deployment, and gets none.
func (a *app) workingTree(t target) (map[string][]byte, error) {
	if t.session == nil {
		return nil, nil
	}
	return a.files()
}

// deployWorkingTree brings a local host up to date with the files. A fleet keeps its deployment.
func (a *app) deployWorkingTree(t target) (api.Deployed, error) {
	if t.session == nil {
		return api.Deployed{}, nil
	}
	files, err := a.files()
	if err != nil {
		return api.Deployed{}, err
	}
	return t.Deploy(a.ctx, api.DeployRequest{Files: files, Partial: true, AllowOrphans: a.allowOrphans})
}

// deployUnlessRefused is deployWorkingTree for a command that runs no script. If that would orphan
// state, the command goes on with the last deployment, so that the state can be looked at, or cleared.
func (a *app) deployUnlessRefused(t target) (api.Deployed, error) {
	deployed, err := a.deployWorkingTree(t)
	if errors.Is(err, diagnostic.Orphans) {
		a.say("Using the last deployment, because the working tree would orphan live state.")
		return deployed, nil
	}
	return deployed, err
}

// withDeployedTarget is withTarget for a command that needs the working tree deployed first.
func (a *app) withDeployedTarget(h hostOptions, body func(target) error) error {
	return a.withTarget(h, func(t target) error {
		deploy := a.deployUnlessRefused
		if h.startsWork {
			deploy = a.deployWorkingTree
		}
		if _, err := deploy(t); err != nil {
			return err
		}
		return body(t)
	})
}

// deployUnlessShared is deployWorkingTree for a command that only reads, and so must leave stores that another may share alone.
func (a *app) deployUnlessShared(t target) (api.Deployed, error) {
	if t.session == nil || t.session.OwnsPrivateStores() {
		return a.deployUnlessRefused(t)
	}
	d, err := a.compile()
	if err != nil {
		return api.Deployed{}, err
	}
	return api.Deployed{Problems: d.Problems}, nil
}

// localOrRemote answers from what load reads on this machine, which needs no host, or from a fleet.
func localOrRemote[L, T any](a *app, load func() (L, error), here func(L) (T, error), there func(target) (T, error)) (answer T, err error) {
	if a.isRemote() {
		err = a.withTarget(hostOptions{}, func(t target) error { answer, err = there(t); return err })
		return answer, err
	}
	loaded, err := load()
	if err != nil {
		return answer, err
	}
	return here(loaded)
}
