package testenv

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"testing"
)

// MQTTBroker is a Mosquitto that takes the broker account.
type MQTTBroker struct {
	*Server
	// MutualTLS also asks for TLSIdentity.
	MutualTLS string
}

// Mosquitto starts a broker that ends with the test.
func Mosquitto(t testing.TB) *MQTTBroker {
	t.Helper()
	program := orFail(t, func() (string, error) { return findProgram("mosquitto", "/usr/sbin") })
	passwords := orFail(t, func() (string, error) { return findProgram("mosquitto_passwd") })
	m := &MQTTBroker{}
	m.Server = ownServer(t, serverSpec{
		// It writes its sessions to disk when it exits.
		name: "mosquitto", stopSignal: "TERM",
		command: func(dir, port string) ([]string, error) {
			in := func(name string) string { return filepath.Join(dir, name) }
			if output, err := exec.Command(passwords, "-c", "-b", in("passwords"), BrokerUser, BrokerPassword).CombinedOutput(); err != nil && !isRestart(dir) {
				return nil, fmt.Errorf("%w\n%s", err, output)
			}
			if err := chooseAddresses(dir, &m.MutualTLS); err != nil {
				return nil, err
			}
			securePort := portOf(m.MutualTLS)
			identity := TLSIdentity()
			return []string{program, "-c", in("mosquitto.conf")}, cmp.Or(
				writeLines(in("authority.pem"), identity.Authority), writeLines(in("keys.pem"), identity.Key, identity.Certificate),
				writeLines(in("mosquitto.conf"),
					"user root", "password_file "+in("passwords"), "persistence true", "persistence_location "+dir+"/", "max_queued_messages 0", "set_tcp_nodelay true",
					"listener "+securePort+" 127.0.0.1", "cafile "+in("authority.pem"), "certfile "+in("keys.pem"), "keyfile "+in("keys.pem"), "require_certificate true",
					"listener "+port+" 127.0.0.1"))
		},
		ready: probeTCP,
	})
	return m
}

func probeTCP(_ context.Context, address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}
