package lake

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// objectInput is the input of each row of millrace_inputs that stands for an object of a glob.
const objectInput = "object"

// objectDigests keep a stamp small when it names many objects.
func objectDigests(objects []string) []string {
	digests := make([]string, len(objects))
	for i, object := range objects {
		sum := sha256.Sum256([]byte(object))
		digests[i] = hex.EncodeToString(sum[:16])
	}
	return digests
}

// Unloaded gives those of the write's Objects that its table, or its partition, has not taken.
// It reports whether that has taken any object at all.
func (l *Lake) Unloaded(ctx context.Context, w Write) (objects []string, begun bool, err error) {
	c, r := l.Catalog, w.receipt()
	listed := []string{"''"}
	for _, digest := range r.Objects {
		listed = append(listed, literal(digest))
	}
	taken := fmt.Sprintf("SELECT versions FROM %s WHERE table_id IN (%s) AND part = %s AND input = %s",
		c.qualify("millrace_inputs"), c.tableIDQuery(literal(r.Schema), literal(r.Table)), literal(r.Part), literal(objectInput))
	rows, err := c.query(ctx, fmt.Sprintf("%[1]s AND versions IN (%[2]s) UNION ALL SELECT versions FROM (%[1]s LIMIT 1) AS one", taken, strings.Join(listed, ", ")))
	if err != nil {
		return nil, false, fmt.Errorf("read the inputs of %s: %w", w.Table, err)
	}
	loaded := map[string]bool{}
	for _, found := range rows {
		loaded[found[0]] = true
	}
	for i, object := range w.Objects {
		if !loaded[r.Objects[i]] {
			objects = append(objects, object)
		}
	}
	return objects, len(rows) > 0, nil
}

// refuseLoadedObjects stops a write whose rows were staged before another run loaded some of them.
func (l *Lake) refuseLoadedObjects(ctx context.Context, w Write) error {
	if len(w.Objects) == 0 || w.Repeats() {
		return nil
	}
	unloaded, _, err := l.Unloaded(ctx, w)
	if err != nil || slices.Equal(unloaded, w.Objects) {
		return err
	}
	return diagnostic.InvalidData.Errorf("another run has meanwhile loaded some of these objects into %s", w.Table).
		WithFix("retry this run, which then loads only the others")
}
