package batches

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/pkg/triggers"
)

// readRecordPositions visits the position of each record of an intact part. A part of the first format has none.
// It reads their three columns alone, which is several times as fast as reading rows.
func readRecordPositions(part []byte, visit func(triggers.Position)) error {
	file, err := parquet.OpenFile(bytes.NewReader(part), int64(len(part)), parquet.SkipPageIndex(true))
	if err != nil {
		return fmt.Errorf("read a stored batch: %w", err)
	}
	for _, group := range file.RowGroups() {
		positions := make([]triggers.Position, group.NumRows())
		var history string
		for name, set := range map[string]func(*triggers.Position, parquet.Value){
			"offset": func(p *triggers.Position, v parquet.Value) { p.Offset = v.Int64() },
			"time":   func(p *triggers.Position, v parquet.Value) { p.Time = v.Int64() },
			"history": func(p *triggers.Position, v parquet.Value) {
				if history != string(v.ByteArray()) {
					history = string(v.ByteArray())
				}
				p.History = history
			},
		} {
			column, found := file.Schema().Lookup(name)
			if !found {
				return nil
			}
			if err := readColumn(group.ColumnChunks()[column.ColumnIndex], positions, set); err != nil {
				return fmt.Errorf("read a stored batch: %w", err)
			}
		}
		for _, p := range positions {
			visit(p)
		}
	}
	return nil
}

func readColumn(chunk parquet.ColumnChunk, into []triggers.Position, set func(*triggers.Position, parquet.Value)) error {
	reader := parquet.NewColumnChunkValueReader(chunk)
	defer reader.Close()
	values := make([]parquet.Value, min(1024, len(into)))
	for len(into) > 0 {
		count, err := reader.ReadValues(values[:min(len(values), len(into))])
		for i, value := range values[:count] {
			set(&into[i], value)
		}
		if into = into[count:]; err != nil && len(into) > 0 {
			return err
		}
	}
	return nil
}

// filterRecords gives a part with only the records that keep accepts, or nil if it accepts none.
func filterRecords(part []byte, keep func(triggers.Position) bool) ([]byte, error) {
	var kept []triggers.Record
	for r, err := range triggers.ReadRecords(bytes.NewReader(part)) {
		if err != nil {
			return nil, err
		}
		if keep(r.Position()) {
			kept = append(kept, r)
		}
	}
	if len(kept) == 0 {
		return nil, nil
	}
	var filtered partBuffer
	_, err := triggers.StoreRecords(context.Background(), &filtered, "", kept)
	return filtered.Bytes(), err
}

// partBuffer stores one part in memory.
type partBuffer struct{ bytes.Buffer }

func (b *partBuffer) Store(_ context.Context, part io.Reader) (string, error) {
	_, err := b.ReadFrom(part)
	return "", err
}
