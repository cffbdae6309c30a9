package triggers

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/snappy"
)

// recordFormat is the version of a stored batch of records, which is a Parquet file. It is also such a batch's Shape.
const recordFormat = "records/2"

// HoldsRecords reports whether a batch of that Shape can be read as records. The first format lacks only their history, and has no decoded ones.
func HoldsRecords(shape string) bool { return shape == recordFormat || shape == "records/1" }

// chunkRecords is how many records pass to or from the library at once.
const chunkRecords = 1024

// StoreRecords stores one or more records as a batch, which is yet to be handed off. Times are kept to the microsecond.
func StoreRecords(ctx context.Context, to Store, trigger string, records []Record) (Batch, error) {
	e := encoders.Get().(*encoder)
	size, err := e.encode(records)
	if err != nil {
		return Batch{}, err
	}
	defer encoders.Put(e)
	batch := Batch{Trigger: trigger, Records: int64(len(records)), Bytes: size, Shape: recordFormat, Range: records[0].String()}
	if len(records) > 1 {
		batch.Range += " to " + records[len(records)-1].String()
	}
	part, err := to.Store(ctx, bytes.NewReader(e.file.Bytes()))
	batch.Parts = []string{part}
	return batch, err
}

// encoder keeps its buffers from one batch to the next.
type encoder struct {
	file   bytes.Buffer
	writer *parquet.GenericWriter[row]
	rows   [chunkRecords]row
}

var encoders = sync.Pool{New: func() any {
	options := []parquet.WriterOption{
		parquet.Compression(&quickSnappy{}), parquet.DefaultEncodingFor(parquet.ByteArray, &parquet.Plain), parquet.WriteBufferSize(0),
		parquet.KeyValueMetadata("millrace", recordFormat+checksumLabel+strings.Repeat("0", checksumDigits)),
	}
	// A batch is read whole, so statistics would only repeat its values.
	for _, column := range parquet.SchemaOf(row{}).Columns() {
		options = append(options, parquet.SkipPageBounds(column...), parquet.SkipPageStatistics(column...))
	}
	e := new(encoder)
	e.writer = parquet.NewGenericWriter[row](&e.file, options...)
	return e
}}

// quickSnappy compresses a little less than the library's own, in half the time.
type quickSnappy struct{ snappy.Codec }

func (*quickSnappy) Encode(dst, src []byte) ([]byte, error) {
	return s2.EncodeSnappy(dst[:cap(dst)], src), nil
}

// encode fills the file, and gives its size before compression.
func (e *encoder) encode(records []Record) (size int64, err error) {
	defer clear(e.rows[:])
	e.file.Reset()
	e.writer.Reset(&e.file)
	var extras map[string]any
	var positions Ranges
	// types holds each that some record has, and nil for one that is decoded without a registry.
	var types []*ValueType
	for chunk := range slices.Chunk(records, chunkRecords) {
		for i := range chunk {
			if err := e.rows[i].fill(&chunk[i], extras); err != nil {
				return 0, fmt.Errorf("store the record %s: %w", chunk[i], err)
			}
			size, extras = size+e.rows[i].size(), chunk[i].Extras
			if d := chunk[i].Decoded; d != nil && !slices.Contains(types, d.Type) {
				types = append(types, d.Type)
			}
			if r := &e.rows[i]; r.History != "" && r.HasOffset {
				positions.AddPosition(Position{History: r.History, Offset: r.Offset, Time: r.Time})
			}
		}
		if _, err := e.writer.Write(e.rows[:len(chunk)]); err != nil {
			return 0, err
		}
	}
	ranges, _ := json.Marshal(positions.List) // They are text and numbers.
	e.writer.SetKeyValueMetadata(rangesKey, hex.EncodeToString(ranges))
	e.writer.SetKeyValueMetadata(typeKey, encodeType(types))
	if err := e.writer.Close(); err != nil {
		return 0, err
	}
	copy(checksumOf(e.file.Bytes()))
	return size, nil
}

// rangesKey names the records' positions in a file's footer. They are in hexadecimal, so that no source's name can pass for checksumLabel.
const rangesKey = "millrace_ranges"

// StoredRanges gives the positions of an intact part's records, without reading those. A part of the first format has none.
func StoredRanges(part io.ReaderAt, size int64) (ranges []Range, err error) {
	file, err := parquet.OpenFile(part, size, parquet.SkipPageIndex(true))
	if err != nil {
		return nil, fmt.Errorf("read a stored batch: %w", err)
	}
	encoded, found := file.Lookup(rangesKey)
	if !found {
		return nil, nil
	}
	err = json.NewDecoder(hex.NewDecoder(strings.NewReader(encoded))).Decode(&ranges)
	return ranges, err
}

// typeKey names the type of the records' values in a file's footer, in hexadecimal too. It is empty unless some are decoded.
const typeKey = "millrace_value"

func encodeType(types []*ValueType) string {
	if len(types) == 0 {
		return ""
	}
	var all *ValueType
	for _, t := range types {
		all = t.Widened(all)
	}
	encoded, _ := json.Marshal(all) // It is text and numbers.
	return hex.EncodeToString(encoded)
}

func typeIn(file *parquet.File) (isDecoded bool, valueType *ValueType, err error) {
	encoded, _ := file.Lookup(typeKey)
	if encoded == "" {
		return false, nil, nil
	}
	err = json.NewDecoder(hex.NewDecoder(strings.NewReader(encoded))).Decode(&valueType)
	return true, valueType, err
}

// StoredType reports whether any of an intact part's records has a Decoded, and gives a type that holds all their values, without reading those.
func StoredType(part io.ReaderAt, size int64) (isDecoded bool, valueType *ValueType, err error) {
	file, err := parquet.OpenFile(part, size, parquet.SkipPageIndex(true))
	if err != nil {
		return false, nil, fmt.Errorf("read a stored batch: %w", err)
	}
	return typeIn(file)
}

// A file's footer has a checksum of all its other bytes, because a reader of a damaged one may crash, or give wrong values.
const (
	checksumLabel  = " crc32="
	checksumDigits = 8
)

// checksumOf gives the digits within a file, if it has them, and what they should be.
func checksumOf(file []byte) (found, right []byte) {
	label := bytes.LastIndex(file, []byte(checksumLabel))
	start := label + len(checksumLabel)
	end := start + checksumDigits
	if label < 0 || end > len(file) {
		return nil, nil
	}
	return file[start:end], fmt.Appendf(nil, "%08x", crc32.Update(crc32.ChecksumIEEE(file[:start]), crc32.IEEETable, file[end:]))
}

// Intact reports whether a part is just as StoreRecords stored it.
func Intact(part []byte) bool {
	found, right := checksumOf(part)
	return found != nil && bytes.Equal(found, right)
}

// ReadRecords reads a part that StoreRecords stored. It ends with the first error.
func ReadRecords(r io.Reader) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := decode(r, func(record Record) bool { return yield(record, nil) }); err != nil {
			yield(Record{}, fmt.Errorf("read a stored batch: %w", err))
		}
	}
}

func decode(r io.Reader, yield func(Record) bool) error {
	content, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	if !Intact(content) {
		return errors.New("it is damaged, or is not in the format " + recordFormat)
	}
	file, err := parquet.OpenFile(bytes.NewReader(content), int64(len(content)), parquet.SkipPageIndex(true))
	if err != nil {
		return err
	}
	_, valueType, err := typeIn(file)
	reader := parquet.NewGenericReader[row](file)
	defer reader.Close()
	rows := make([]row, min(chunkRecords, max(1, file.NumRows())))
	var extras map[string]any
	for err == nil {
		var count int
		count, err = reader.Read(rows)
		for i := range count {
			record, err := rows[i].record(extras, valueType)
			if err != nil {
				return err
			}
			if extras, record.Extras = record.Extras, maps.Clone(record.Extras); !yield(record) {
				return nil
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
