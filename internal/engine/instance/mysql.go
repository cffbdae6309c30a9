package instance

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/internal/sql/mysqlclient"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// MySQLConnectionString leads to the database of a mysql resource.
func (duck *Instance) MySQLConnectionString(path string) (string, error) {
	found, err := duck.Ask(Question{Resource: path})
	if err != nil {
		return "", err
	}
	resource, fault := mysqlclient.ParseResource(found.Resource, diagnostic.ScriptError)
	if fault != nil {
		fault.Message = path + ": " + fault.Message
		return "", fault
	}
	duck.addPassword(resource.Password)
	var rootFile string
	if root := []byte(resource.RootCertificate); len(root) > 0 {
		rootFile = filepath.Join(duck.Dir, fmt.Sprintf("root-%x.pem", sha256.Sum256(root)))
		err = os.WriteFile(rootFile, root, 0o600)
	}
	return resource.ConnectionString(rootFile), err
}
