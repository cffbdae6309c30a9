package testenv

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// AMQPBroker is a RabbitMQ that takes the broker account.
type AMQPBroker struct {
	*Server
	// TLS shows TLSIdentity.
	TLS string
}

var sharedRabbitMQ = sync.OnceValues(startRabbitMQ)

// RabbitMQ gives the test binary's shared broker.
func RabbitMQ(t testing.TB) *AMQPBroker {
	t.Helper()
	return orFail(t, sharedRabbitMQ)
}

// Dial opens a connection, which the caller closes.
func (b *AMQPBroker) Dial() (*amqp.Connection, error) { return dialAMQP(b.Address) }

func dialAMQP(address string) (*amqp.Connection, error) {
	return amqp.Dial((&url.URL{Scheme: "amqp", User: url.UserPassword(BrokerUser, BrokerPassword), Host: address}).String())
}

// rabbitScript passes over the wrappers on PATH, which choose a user and a folder of their own.
func rabbitScript() (string, error) {
	found, err := findProgram("rabbitmq-server", "/usr/sbin")
	if err != nil {
		return "", err
	}
	for _, script := range []string{filepath.Join(filepath.Dir(found), "../lib/rabbitmq/sbin/rabbitmq-server"), "/usr/lib/rabbitmq/bin/rabbitmq-server"} {
		if there, _ := filepath.Glob(script); len(there) > 0 {
			return script, nil
		}
	}
	return found, nil
}

func startRabbitMQ() (*AMQPBroker, error) {
	script, err := rabbitScript()
	if err != nil {
		return nil, err
	}
	epmd, err := findProgram("epmd")
	if err != nil {
		return nil, err
	}
	// Erlang would otherwise start its name server as a daemon, which outlives the tests.
	names, err := start(serverSpec{
		name: "epmd", stopSignal: "KILL", ready: probeTCP,
		command: func(_, port string) ([]string, error) {
			return []string{epmd, "-address", "127.0.0.1", "-port", port}, nil
		},
	})
	if err != nil {
		return nil, err
	}
	b, peers := &AMQPBroker{}, ""
	b.Server, err = start(serverSpec{
		name: "rabbitmq", stopSignal: "KILL",
		env: []string{
			"LC_ALL=C.UTF-8", "PATH=" + filepath.Dir(epmd) + ":/usr/bin:/bin", "ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + portOf(names.Address),
			"RABBITMQ_NODENAME=tests@localhost", "RABBITMQ_LOGS=-",
			// With this the script becomes the server, so that the signal reaches it.
			"RUNNING_UNDER_SYSTEMD=true",
			"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		},
		command: func(dir, port string) ([]string, error) {
			if err := chooseAddresses(dir, &b.TLS, &peers); err != nil {
				return nil, err
			}
			in, identity := func(name string) string { return filepath.Join(dir, name) }, TLSIdentity()
			line := []string{
				"env", "RABBITMQ_DIST_PORT=" + portOf(peers), "RABBITMQ_CONFIG_FILE=" + in("rabbitmq.conf"), "RABBITMQ_MNESIA_BASE=" + in("data"),
				"RABBITMQ_LOG_BASE=" + in("logs"), "RABBITMQ_ENABLED_PLUGINS_FILE=" + in("plugins"), script,
			}
			return line, cmp.Or(writeLines(in("plugins"), "[]."), writeLines(in("keys.pem"), identity.Key, identity.Certificate), writeLines(in("rabbitmq.conf"),
				"listeners.tcp.1 = 127.0.0.1:"+port, "distribution.listener.interface = 127.0.0.1",
				"listeners.ssl.1 = "+b.TLS, "ssl_options.certfile = "+in("keys.pem"), "ssl_options.keyfile = "+in("keys.pem"), "ssl_options.verify = verify_none",
				"default_user = "+BrokerUser, "default_pass = "+BrokerPassword, fmt.Sprint("max_message_size = ", largestMessage)))
		},
		ready: func(_ context.Context, address string) error {
			conn, err := dialAMQP(address)
			if err != nil {
				return err
			}
			return conn.Close()
		},
	})
	return b, err
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}
