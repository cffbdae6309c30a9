package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// infoFormat is the version of the JSON in a commit's extra info. Commits keep theirs when the catalog is migrated.
	infoFormat = 1
	// Author is that of every commit that Millrace makes.
	Author         = "millrace"
	receiptColumns = "table_id, snapshot_id, target, part, input, versions, run, sequence, attempt, inserted, updated, deleted"
	maxInputLength = 256
)

// Origin says which attempt of which run makes a commit.
type Origin struct {
	Run     string `json:"run"`
	Attempt int    `json:"attempt"`
}

// CommitInfo is the extra info of a commit. Format and the run stay first, so that a
// run's commits can be found by a prefix.
type CommitInfo struct {
	Format int `json:"format"`
	Origin
	// Token tells the commits of a script's own statements apart.
	Token string `json:"token,omitempty"`
	// DataVersion is set by compaction, and names the snapshot that last changed the table's rows.
	DataVersion *TableVersion `json:"keeps,omitempty"`
	// Receipt is that of a managed write of one table. A write of several has one for each in Tables.
	*Receipt
	Tables []tableReceipt `json:"tables,omitempty"`
}

// tableReceipt has the fields that the info of a write of one table has, so that a trigger reads both alike.
type tableReceipt struct {
	Origin
	*Receipt
}

// WithReceipts gives the info of a managed write.
func (s CommitInfo) WithReceipts(receipts []*Receipt) CommitInfo {
	if s.Receipt, s.Tables = nil, nil; len(receipts) == 1 {
		s.Receipt = receipts[0]
		return s
	}
	for _, r := range receipts {
		s.Tables = append(s.Tables, tableReceipt{s.Origin, r})
	}
	return s
}

func (s CommitInfo) receipts() (all []*Receipt) {
	if s.Receipt != nil && s.Sequence > 0 {
		return []*Receipt{s.Receipt}
	}
	for _, r := range s.Tables {
		all = append(all, r.Receipt)
	}
	return all
}

// Receipt records that a table has taken an input.
type Receipt struct {
	Target   string `json:"target"`
	Sequence int64  `json:"sequence"`
	Schema   string `json:"schema"`
	Table    string `json:"table"`
	// Part is the partition, and empty for a table that has none.
	Part     string `json:"part"`
	Input    string `json:"input"`
	Versions string `json:"versions"`
	jobs.Rows
	// MinHash holds the least hashes of the rows with which a replace filled the whole table.
	MinHash string `json:"min_hash,omitempty"`
	// Objects are digests of the objects of a glob that the write took.
	Objects []string `json:"objects,omitempty"`
	// Positions are the ranges of source positions that it took.
	Positions []storedRange `json:"positions,omitempty"`
	// Provenance says what the rows were made from.
	Provenance *provenance.Record `json:"provenance,omitempty"`
	// Shadow is set by the commit that publishes a full refresh.
	Shadow ShadowRecords `json:"shadow,omitzero"`
	// QuarantineChanged says that the commit changes the table's quarantine table, and TableUnchanged that it does not change the table itself.
	QuarantineChanged bool `json:"quarantine_changed,omitempty"`
	TableUnchanged    bool `json:"table_unchanged,omitempty"`
	RestorePoint
	Renamed
}

// Load says which input a managed write gives to which table. The fields are those of lake.Write.
type Load struct {
	Origin                     Origin
	Table                      Table
	Partition, Input, Versions string
	Objects                    []string
	Ranges                     []triggers.Range
	Restores                   RestorePoint
	Provenance                 *provenance.Record
	Shadow                     ShadowRecords
	// Reloads says that another run's receipt for the input does not count.
	Reloads bool
	// Replaces asks for TableState.MinHash, and Key for its GreatestKey.
	Replaces bool
	Key      string
	// MayHaveView says that the table may have a view of its current rows.
	MayHaveView bool
}

// Receipt is the one that the load would leave, without its sequence number and counts.
func (l Load) Receipt() Receipt {
	return Receipt{
		Target: Identifier(l.Table.Schema, l.Table.Name), Schema: l.Table.Schema, Table: l.Table.Name,
		Part: indexable(l.Partition), Input: indexable(cmp.Or(l.Input, "run:"+l.Origin.Run)), Versions: indexable(l.Versions),
		Objects: objectDigests(l.Objects), Positions: storedRanges(l.Ranges), Provenance: l.Provenance, Shadow: l.Shadow, RestorePoint: l.Restores,
	}
}

func (s CommitInfo) String() string {
	s.Format = infoFormat
	text, _ := json.Marshal(s) // It holds only strings and integers.
	return string(text)
}

// parseCommitInfo reads a commit's extra info. The receipt is empty if the commit has none.
func parseCommitInfo(text string) (CommitInfo, error) {
	s := CommitInfo{Receipt: &Receipt{}}
	err := json.Unmarshal([]byte(text), &s)
	return s, err
}

// runPrefix is how the info of each of a run's commits begins.
func runPrefix(run string) string {
	quoted, _ := json.Marshal(run) // A string always has a JSON form.
	return fmt.Sprintf(`{"format":%d,"run":%s,`, infoFormat, quoted)
}

// indexable returns an identity as it is if it is short and printable, and otherwise its hash.
func indexable(identity string) string {
	awkward := func(r rune) bool { return r == unicode.ReplacementChar || r == '\\' || !unicode.IsPrint(r) }
	if len(identity) <= maxInputLength && !strings.ContainsFunc(identity, awkward) {
		return identity
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(identity)))
}

// InsertReceipts records a write that changed nothing, and so has no commit to carry its receipts. Without them, a stale
// attempt could later undo newer rows. Each receipt has its table's state. snapshot is the one in which the write found its rows.
func (c *Catalog) InsertReceipts(ctx context.Context, states []TableState, snapshot int64, origin Origin, receipts []*Receipt) error {
	return c.transact(ctx, func(tx *sql.Tx) (err error) {
		for i := 0; i < len(receipts) && err == nil; i++ {
			_, err = tx.ExecContext(ctx, c.insertReceipt(states[i], snapshot, origin, *receipts[i]))
		}
		return err
	})
}

func (c *Catalog) insertReceipt(state TableState, snapshot int64, origin Origin, r Receipt) string {
	insert := fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s, NULL, %s, %s, %s, %s, %s, %d, %d, 0, 0, 0)",
		c.writable("millrace_receipts"), receiptColumns, state.TableID, Literal(r.Target), Literal(r.Part), Literal(r.Input), Literal(r.Versions),
		Literal(origin.Run), r.Sequence, origin.Attempt)
	if len(r.Positions) > 0 {
		// The rows that made it needless are those of the last change, so a restore to before that forgets these positions too.
		insert += "; " + c.insertPositions(state.TableID, state.LastChange, r.Positions)
	}
	if len(r.Objects) > 0 {
		values := make([]string, len(r.Objects))
		for i, digest := range r.Objects {
			values[i] = fmt.Sprintf("(%s, %s, %s, %s, %d)", state.TableID, Literal(r.Part), Literal(objectInput), Literal(digest), state.LastChange)
		}
		insert += fmt.Sprintf("; INSERT INTO %s VALUES %s", c.writable("millrace_inputs"), strings.Join(values, ", "))
	}
	if r.Provenance != nil {
		insert += "; " + c.insertProvenance(state.TableID, snapshot, origin.Run, r)
	}
	return insert
}

// objectInput is the input of each row of millrace_inputs that stands for an object of a glob.
const objectInput = "object"

// ReplaceMark is an object that a replace names when it discards what another strategy has loaded into its partition. The
// partition's earlier inputs do not count from then on. A table without partitions is made anew instead.
const ReplaceMark = "replaced"

// replacedAt is the SQL for the snapshot of the latest ReplaceMark of a partition, or 0, in the table that a condition picks.
func (c *Catalog) replacedAt(table, part string) string {
	return fmt.Sprintf("(SELECT coalesce(max(snapshot_id), 0) FROM %s WHERE %s AND part = %s AND input = %s AND versions = %s)",
		c.qualify("millrace_inputs"), table, Literal(part), Literal(objectInput), Literal(objectDigests([]string{ReplaceMark})[0]))
}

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
	rows, err := c.query(ctx, c.loadedQuery(table, partition, objects))
	if err != nil {
		return nil, false, fmt.Errorf("read the inputs of %s: %w", table, err)
	}
	return notAmong(rows, objects), len(rows) > 0, nil
}

// UnloadedOfEach gives, for each load, those of its objects that its table has not taken.
func (c *Catalog) UnloadedOfEach(ctx context.Context, loads []Load) ([][]string, error) {
	queries, unloaded := make([]string, len(loads)), make([][]string, len(loads))
	for i, load := range loads {
		queries[i] = c.loadedQuery(load.Table, load.Partition, load.Objects)
	}
	results, err := c.queryEach(ctx, queries)
	if err != nil {
		return nil, fmt.Errorf("read the inputs of %s: %w", loads[0].Table, err)
	}
	for i, rows := range results {
		unloaded[i] = notAmong(rows, loads[i].Objects)
	}
	return unloaded, nil
}

// loadedQuery selects the digest of each of the objects that a table has taken, and of one more, if it has taken any.
func (c *Catalog) loadedQuery(table Table, partition string, objects []string) string {
	listed := []string{"''"}
	for _, digest := range objectDigests(objects) {
		listed = append(listed, Literal(digest))
	}
	ours, part := "table_id IN ("+c.tableIDQuery(Literal(table.Schema), Literal(table.Name))+")", indexable(partition)
	taken := fmt.Sprintf("SELECT versions FROM %s WHERE %s AND part = %s AND input = %s", c.qualify("millrace_inputs"), ours, Literal(part), Literal(objectInput))
	if part != "" {
		taken += fmt.Sprintf(" AND snapshot_id >= %s AND versions <> %s", c.replacedAt(ours, part), Literal(objectDigests([]string{ReplaceMark})[0]))
	}
	return fmt.Sprintf("%[1]s AND versions IN (%[2]s) UNION ALL SELECT versions FROM (%[1]s LIMIT 1) AS one", taken, strings.Join(listed, ", "))
}

func notAmong(rows []Row, objects []string) (unloaded []string) {
	digests, loaded := objectDigests(objects), map[string]bool{}
	for _, found := range rows {
		loaded[found[0]] = true
	}
	for i, object := range objects {
		if !loaded[digests[i]] {
			unloaded = append(unloaded, object)
		}
	}
	return unloaded
}

// WasDropped reports whether a table is missing, or whether a partition was written in an earlier table of its name.
func (c *Catalog) WasDropped(ctx context.Context, table Table, partition string) (bool, error) {
	id := c.tableIDQuery(Literal(table.Schema), Literal(table.Name))
	query := fmt.Sprintf("SELECT 1 WHERE NOT EXISTS (%s)", id)
	if partition != "" {
		query += fmt.Sprintf(" OR EXISTS (SELECT 1 FROM %s WHERE target = %s AND part = %s AND table_id NOT IN (%s))",
			c.qualify("millrace_receipts"), Literal(Identifier(table.Schema, table.Name)), Literal(indexable(partition)), id)
	}
	rows, err := c.query(ctx, query)
	return len(rows) > 0, err
}

// HasLoadedTables reports whether a table, or its partition, has a receipt for SourcesInput with these versions of tables.
func (c *Catalog) HasLoadedTables(ctx context.Context, table Table, partition, versions string) (bool, error) {
	ours, part := "table_id IN ("+c.tableIDQuery(Literal(table.Schema), Literal(table.Name))+")", indexable(partition)
	// The versions follow a SHA-256 of the objects in hexadecimal, and a space.
	rows, err := c.query(ctx, fmt.Sprintf("SELECT 1 FROM %s WHERE target = %s AND %s AND part = %s AND input = %s AND substr(versions, 66) = %s AND %s = 0 LIMIT 1",
		c.qualify("millrace_receipts"), Literal(Identifier(table.Schema, table.Name)), ours, Literal(part), Literal(SourcesInput), Literal(versions), c.replacedAt(ours, part)))
	return len(rows) > 0, err
}
