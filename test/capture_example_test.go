package test

import (
	"net/url"
	"os"
	"strings"
	"testing"
)

func TestTheChangeCaptureExample(t *testing.T) {
	t.Parallel()
	read := func(name string) string { return readFile("../examples/orders/" + name) }
	c := newCapture(t, read("schema.sql"))
	succeeds(t, os.CopyFS(c.dir, os.DirFS("../examples/orders")))
	const resource = "f/orders/db.resource.yaml"
	c.write(files{resource: read(resource)}.with("5432", must(url.Parse(c.cluster.URL)).Port(), "dbname: shop", "dbname: postgres"))
	c.env = []string{"SHOP_PASSWORD=unchecked"}
	contains(t, c.ok("pipeline", "check"), "0 errors, 0 warnings")

	c.goLive().awaitRows("FROM revenue ORDER BY plan", "basic,1,20.00 plus,1,35.50")
	c.exec(strings.Split(strings.TrimSpace(read("changes.sql")), "\n")...)
	c.awaitRows("FROM revenue ORDER BY plan", "basic,2,32.25 plus,1,50.00")
	c.awaitRows("SELECT _op, id FROM order_changes ORDER BY _lsn, _ordinal", "copy,1 copy,2 copy,3 update,3 delete,2 insert,4")
}
