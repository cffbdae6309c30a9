package pgsql

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/testenv"
)

func TestRequiredTLSTrustsOnlyTheCertificateThatIsGiven(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	other, err := x509.CreateCertificate(nil, &x509.Certificate{SerialNumber: server.Certificate().SerialNumber}, &x509.Certificate{}, key.Public(), key)
	testenv.Check(t, err)
	asPEM := func(der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	for root, trusted := range map[string]bool{"": true, asPEM(server.Certificate().Raw): true, asPEM(other): false} {
		r := &pgclient.Resource{Host: "127.0.0.1", DBName: "d", SSLMode: "require", RootCertificate: root}
		config := testenv.Must(pgconn.ParseConfig(r.URL()))
		testenv.Check(t, r.Configure(config))
		conn, err := tls.Dial("tcp", server.Listener.Addr().String(), config.TLSConfig)
		if err == nil {
			conn.Close()
		}
		if (err == nil) != trusted {
			t.Errorf("with the root %q, the handshake gave %v", root, err)
		}
	}
}
