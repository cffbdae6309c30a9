package mysqlclient_test

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/sql/mysqlclient"
)

func TestLocalhostIsReachedAtItsPort(t *testing.T) {
	r := mysqlclient.Resource{Host: "localhost", Port: "3307"}
	if got := r.ConnectionString(""); !strings.HasPrefix(got, `host="127.0.0.1" port=3307 `) {
		t.Errorf("got %s", got)
	}
}
