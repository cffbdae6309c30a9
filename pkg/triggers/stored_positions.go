package triggers

import (
	"bytes"
	"fmt"

	"github.com/parquet-go/parquet-go"
)

// Position is that of a stored record. It has no History if the broker keeps no log.
func (r Record) Position() Position {
	if r.Offset == nil {
		return Position{}
	}
	return Position{History: r.History, Offset: *r.Offset, Time: r.Time.UnixMicro()}
}

// ReadPositions visits the position of each record of an intact part. A part of the first format has none.
// It reads their three columns alone, which is several times as fast as reading rows.
func ReadPositions(part []byte, visit func(Position)) error {
	file, err := parquet.OpenFile(bytes.NewReader(part), int64(len(part)), parquet.SkipPageIndex(true))
	if err != nil {
		return fmt.Errorf("read a stored batch: %w", err)
	}
	for _, group := range file.RowGroups() {
		positions := make([]Position, group.NumRows())
		var history string
		for name, set := range map[string]func(*Position, parquet.Value){
			"offset": func(p *Position, v parquet.Value) { p.Offset = v.Int64() },
			"time":   func(p *Position, v parquet.Value) { p.Time = v.Int64() },
			"history": func(p *Position, v parquet.Value) {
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

func readColumn(chunk parquet.ColumnChunk, into []Position, set func(*Position, parquet.Value)) error {
	reader := parquet.NewColumnChunkValueReader(chunk)
	defer reader.Close()
	values := make([]parquet.Value, min(chunkRecords, len(into)))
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

// FilterRecords gives a part with only the records that keep accepts, or nil if it accepts none.
func FilterRecords(part []byte, keep func(Position) bool) ([]byte, error) {
	var kept []Record
	for r, err := range ReadRecords(bytes.NewReader(part)) {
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
	e := encoders.Get().(*encoder)
	if _, err := e.encode(kept); err != nil {
		return nil, err
	}
	defer encoders.Put(e)
	return bytes.Clone(e.file.Bytes()), nil
}
