package testenv

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5/pgconn"
)

// RequireTLS has the server refuse new connections without TLS. It presents TLSIdentity.
func (c *Cluster) RequireTLS() error {
	data := c.dataFolder()
	settings, err := os.ReadFile(filepath.Join(data, "postgresql.auto.conf"))
	if err != nil {
		return err
	}
	for name, text := range map[string]string{
		"server.crt": TLSIdentity().Certificate, "server.key": TLSIdentity().Key,
		"pg_hba.conf": "hostssl all all 127.0.0.1/32 trust\n", "postgresql.auto.conf": string(settings) + "ssl = on\n",
	} {
		file := filepath.Join(data, name)
		err := os.WriteFile(file, []byte(text), 0o600)
		if owner := c.server.recipe.user; err == nil && owner != nil {
			err = os.Chown(file, int(owner.Uid), int(owner.Gid))
		}
		if err != nil {
			return err
		}
	}
	if err := c.ask(nil, "SELECT pg_reload_conf()"); err != nil {
		return err
	}
	return c.server.await(func(string) error {
		err := c.ask(nil, "SELECT 1")
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == "28000" {
			return nil
		}
		return cmp.Or(err, errors.New("the server still takes connections without TLS"))
	})
}
