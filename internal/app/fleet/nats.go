package fleet

import (
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/app/program"
)

const (
	reconnectWait = 500 * time.Millisecond
	// A server that is frozen or cut off closes no connection, so only a missed ping shows it.
	pingEvery   = time.Second
	missedPings = 2
)

// natsOptions say how to reach NATS.
type natsOptions struct {
	url, user, password, token, credentials, nkey, authority, certificate, key string
}

func (o *natsOptions) register(flags *pflag.FlagSet) {
	flags.StringVar(&o.url, "nats", nats.DefaultURL, "the NATS server, or several with commas; JetStream must be on")
	flags.StringVar(&o.user, "nats-user", "", "the user name for NATS")
	flags.StringVar(&o.password, "nats-password", "", "its password")
	flags.StringVar(&o.token, "nats-token", "", "a token for NATS")
	flags.StringVar(&o.credentials, "nats-creds", "", "a NATS credentials file, with a JWT and a seed")
	flags.StringVar(&o.nkey, "nats-nkey", "", "a file with an NKey seed")
	flags.StringVar(&o.authority, "nats-ca", "", "a PEM file of the certificate authorities with which to verify the NATS servers; it turns TLS on")
	flags.StringVar(&o.certificate, "nats-cert", "", "a PEM file with a client certificate for NATS")
	flags.StringVar(&o.key, "nats-key", "", "the PEM file of its key")
}

// connect returns at once, and keeps trying for as long as the process lives.
func (o natsOptions) connect(name string, logger *zap.Logger, overrides ...nats.Option) (*nats.Conn, error) {
	options := []nats.Option{
		nats.Name("millrace " + name), nats.UserInfo(o.user, o.password), nats.Token(o.token),
		nats.MaxReconnects(-1), nats.RetryOnFailedConnect(true), nats.ReconnectWait(reconnectWait), nats.ReconnectJitter(100*time.Millisecond, 100*time.Millisecond),
		nats.PingInterval(pingEvery), nats.MaxPingsOutstanding(missedPings),
		// Left to itself, the client gives up for good at a second refusal, as while a password is being replaced.
		nats.IgnoreAuthErrorAbort(),
		// A call that waited in a buffer could arrive long after its sender gave up.
		nats.ReconnectBufSize(-1),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { logger.Warn("cannot reach NATS", zap.Error(err)) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { logger.Warn("NATS", zap.Error(err)) }),
	}
	if (o.certificate == "") != (o.key == "") {
		return nil, program.Usagef("--nats-cert and --nats-key go together")
	}
	if o.credentials != "" {
		if _, err := os.Stat(o.credentials); err != nil {
			return nil, program.Usagef("--nats-creds: %w", err)
		}
		options = append(options, nats.UserCredentials(o.credentials))
	}
	if o.nkey != "" {
		seed, err := nats.NkeyOptionFromSeed(o.nkey)
		if err != nil {
			return nil, program.Usagef("--nats-nkey: %w", err)
		}
		options = append(options, seed)
	}
	if o.authority != "" {
		options = append(options, nats.RootCAs(o.authority))
	}
	if o.certificate != "" {
		options = append(options, nats.ClientCert(o.certificate, o.key))
	}
	conn, err := nats.Connect(o.url, append(options, overrides...)...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	return conn, nil
}
