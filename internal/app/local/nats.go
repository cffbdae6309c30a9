package local

import (
	"fmt"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
)

// natsOptions describe a server with no port, which acknowledges a write only once it is synced.
func natsOptions(dir string) *natsserver.Options {
	return &natsserver.Options{
		ServerName: "millrace", DontListen: true, NoSigs: true, NoLog: true,
		JetStream: true, StoreDir: dir, SyncAlways: true, DisableJetStreamBanner: true,
		// Left alone, the server keeps for good to a share of the space that was free when it started.
		JetStreamMaxStore: 1 << 50,
	}
}

// embeddedNATS is a JetStream server in this process, and the one connection to it.
type embeddedNATS struct {
	server *natsserver.Server
	conn   *nats.Conn
}

// startNATS tells onError of each error that the server logs.
func startNATS(dir string, logger *zap.Logger, onError func(error)) (*embeddedNATS, error) {
	server, err := natsserver.NewServer(natsOptions(dir))
	if err != nil {
		return nil, fmt.Errorf("start the queue: %w", err)
	}
	log := &natsLog{SugaredLogger: logger.Named("nats").Sugar(), onError: onError}
	server.SetLogger(log, false, false)
	server.Start()
	if !server.JetStreamEnabled() {
		server.Shutdown()
		return nil, fmt.Errorf("start the queue in %s: see the messages above", dir)
	}
	conn, err := nats.Connect("", nats.InProcessServer(server), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond))
	if err != nil {
		server.Shutdown()
		return nil, fmt.Errorf("connect to the queue: %w", err)
	}
	return &embeddedNATS{server: server, conn: conn}, nil
}

func (e *embeddedNATS) close() {
	e.conn.Close()
	e.server.Shutdown()
	e.server.WaitForShutdown()
}

// natsLog passes the server's log to zap. Its warnings are about recoveries that it has handled.
type natsLog struct {
	*zap.SugaredLogger
	onError func(error)
}

func (l *natsLog) Errorf(format string, v ...any) {
	l.SugaredLogger.Errorf(format, v...)
	l.onError(fmt.Errorf("the queue: %s", fmt.Sprintf(format, v...)))
}

func (l *natsLog) Noticef(format string, v ...any) { l.Debugf(format, v...) }
func (l *natsLog) Warnf(format string, v ...any)   { l.Infof(format, v...) }
func (l *natsLog) Fatalf(format string, v ...any)  { l.Errorf(format, v...) }
func (l *natsLog) Tracef(string, ...any)           {}
