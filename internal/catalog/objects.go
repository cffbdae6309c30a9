package catalog

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// objectInput is the input of each row of millrace_inputs that stands for an object of a glob.
const objectInput = "object"

// objectDigests keep a commit's info small when it names many objects.
func objectDigests(objects []string) []string {
	digests := make([]string, len(objects))
	for i, object := range objects {
		sum := sha256.Sum256([]byte(object))
		digests[i] = hex.EncodeToString(sum[:16])
	}
	return digests
}

// Unloaded gives those of the objects that a table, or its partition, has not taken.
// It reports whether that has taken any object at all.
func (c *Catalog) Unloaded(ctx context.Context, table Table, partition string, objects []string) (unloaded []string, begun bool, err error) {
	digests, listed := objectDigests(objects), []string{"''"}
	for _, digest := range digests {
		listed = append(listed, Literal(digest))
	}
	taken := fmt.Sprintf("SELECT versions FROM %s WHERE table_id IN (%s) AND part = %s AND input = %s",
		c.qualify("millrace_inputs"), c.tableIDQuery(Literal(table.Schema), Literal(table.Name)), Literal(storable(partition)), Literal(objectInput))
	rows, err := c.query(ctx, fmt.Sprintf("%[1]s AND versions IN (%[2]s) UNION ALL SELECT versions FROM (%[1]s LIMIT 1) AS one", taken, strings.Join(listed, ", ")))
	if err != nil {
		return nil, false, fmt.Errorf("read the inputs of %s: %w", table, err)
	}
	loaded := map[string]bool{}
	for _, found := range rows {
		loaded[found[0]] = true
	}
	for i, object := range objects {
		if !loaded[digests[i]] {
			unloaded = append(unloaded, object)
		}
	}
	return unloaded, len(rows) > 0, nil
}
