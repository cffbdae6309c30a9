package mysql

import (
	"context"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

// CopyTable implements cdc.Adapter. The server shows no version of a row, so a hash of its values stands for one.
func (Adapter) CopyTable(ctx context.Context, mirror cdc.Subscriber, resource triggers.Spec, store triggers.Store) (copied cdc.TableCopy, err error) {
	defer func() { err = explain(err) }()
	source, err := newSource(mirror, resource)
	if err != nil {
		return copied, err
	}
	s, err := source.connect(ctx)
	if err != nil {
		return copied, err
	}
	defer s.conn.close()
	found, _, err := s.inspect(nil)
	switch {
	case err != nil:
		return copied, err
	case len(found) != 1:
		return copied, fmt.Errorf("the trigger has %d tables", len(found))
	case found[0].Fault != nil:
		return copied, found[0].Fault
	}
	t := &followed{Schema: found[0].Schema, Name: found[0].Name, Key: found[0].Key}
	d := s.catalog.definitions[t.String()]
	w, table := &cdc.Writer{Adapter: Adapter{}, Store: store, Subscriber: mirror, Key: t.Key}, s.storedTable(t, d)
	w.Declare(table)
	in, all := &cdc.Transaction{At: time.Now()}, make([]int, len(table.Columns))
	for i := range all {
		all[i] = i
	}
	var values []byte
	err = s.conn.selectRows(nameOf(t), d, func(row []cdc.Cell) error {
		values = appendKey(values[:0], all, row)
		in.LSN = xxhash.Sum64(values) >> 1
		return w.Write(ctx, in, cdc.Copy, cdc.KeyedTable{Table: table}, row, nil)
	})
	if err != nil {
		return copied, err
	}
	written, err := s.conn.written()
	if err != nil {
		return copied, err
	}
	batch, err := w.Finish(ctx)
	return cdc.TableCopy{Parts: batch.Parts, Position: written.count() + 1}, err
}

// HasUnread implements cdc.Adapter. It is asked only when the server has committed something since the trigger's position.
func (Adapter) HasUnread(context.Context, cdc.Subscriber, triggers.Spec) (bool, error) {
	return true, nil
}
