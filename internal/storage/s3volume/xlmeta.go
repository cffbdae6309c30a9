package s3volume

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/google/uuid"
	"github.com/minio/highwayhash"
	"github.com/vmihailenco/msgpack/v5"
)

const (
	// metaFile is in the folder that MinIO keeps for each object.
	metaFile = "xl.meta"
	// metaMagic ends with the format's version, 1.3, which MinIO has written since 2021.
	metaMagic = "XL2 \x01\x00\x03\x00"
	// largestBlock bounds an allocation. MinIO's blocks have 1 MiB.
	largestBlock = 64 << 20
)

// blockHashKey is the fixed key of the HighwayHash that precedes each block of data.
var blockHashKey, _ = hex.DecodeString("4be734fa8e238acd263e83e6bb968552040f935da39f441497e09d1322de36a0")

// version is one version of an object on a single MinIO drive.
type version struct {
	ID          [16]byte          `msgpack:"ID"`
	DataDir     [16]byte          `msgpack:"DDir"`
	DataShards  int               `msgpack:"EcM"`
	BlockSize   int64             `msgpack:"EcBSize"`
	PartNumbers []int             `msgpack:"PartNums"`
	PartSizes   []int64           `msgpack:"PartSizes"`
	Size        int64             `msgpack:"Size"`
	Modified    int64             `msgpack:"MTime"`
	Internal    map[string][]byte `msgpack:"MetaSys"`
	Headers     map[string]string `msgpack:"MetaUsr"`

	// inline is the data of a small object, which has no files for its parts.
	inline []byte
	// hasOlder is set in a versioned bucket.
	hasOlder bool
}

// readLatest gives nil if the latest version is a delete marker.
func readLatest(dir string) (*version, error) {
	content, err := os.ReadFile(filepath.Join(dir, metaFile))
	if err != nil {
		return nil, err
	}
	return parseLatest(content)
}

func parseLatest(content []byte) (*version, error) {
	body, isKnown := bytes.CutPrefix(content, []byte(metaMagic))
	if !isKnown {
		return nil, errors.New("its xl.meta has an unknown format")
	}
	var journal []byte
	var sum uint32
	rest := bytes.NewReader(body)
	if msgpack.NewDecoder(rest).DecodeMulti(&journal, &sum) != nil || sum != uint32(xxhash.Sum64(journal)) {
		return nil, errors.New("its xl.meta does not match its checksum")
	}
	// The journal lists the versions newest first, each as a summary and then in full.
	var summaryFormat, entryFormat, count int
	var summary, entry []byte
	var latest struct {
		Object       *version           `msgpack:"V2Obj"`
		DeleteMarker msgpack.RawMessage `msgpack:"DelObj"`
	}
	if err := msgpack.NewDecoder(bytes.NewReader(journal)).DecodeMulti(&summaryFormat, &entryFormat, &count, &summary, &entry); err != nil {
		return nil, fmt.Errorf("its xl.meta lists no version: %w", err)
	}
	if err := msgpack.Unmarshal(entry, &latest); err != nil || latest.Object == nil && latest.DeleteMarker == nil {
		return nil, errors.New("its latest version has an unknown format")
	}
	v := latest.Object
	if v == nil {
		return nil, nil
	}
	v.hasOlder = count > 1
	// One byte of format precedes the inline data of all versions.
	if _, err := rest.ReadByte(); err == nil {
		var inline map[string][]byte
		if err := msgpack.NewDecoder(rest).Decode(&inline); err != nil {
			return nil, fmt.Errorf("its inline data is cut short: %w", err)
		}
		v.inline = inline[v.name()]
	}
	return v, v.checkPlain()
}

func (v *version) name() string {
	if id := uuid.UUID(v.ID); id != uuid.Nil {
		return id.String()
	}
	return "null"
}

// checkPlain refuses an object whose files do not hold its bytes as they are.
func (v *version) checkPlain() error {
	for key := range v.Internal {
		for mark, state := range map[string]string{"encryption": "encrypted", "compression": "compressed", "transition": "moved to another tier"} {
			if strings.Contains(strings.ToLower(key), mark) {
				return fmt.Errorf("MinIO has %s it", state)
			}
		}
	}
	if v.DataShards != 1 || len(v.PartNumbers) != len(v.PartSizes) || v.BlockSize <= 0 || v.BlockSize > largestBlock {
		return errors.New("it is not laid out as on a single drive")
	}
	return nil
}

// copyTo writes the object's bytes, and checks each block.
func (v *version) copyTo(w io.Writer, dir string) error {
	if v.Size == 0 {
		return nil
	}
	if v.inline != nil {
		return v.copyBlocks(w, bytes.NewReader(v.inline), v.Size)
	}
	for i, number := range v.PartNumbers {
		part, err := os.Open(filepath.Join(dir, uuid.UUID(v.DataDir).String(), fmt.Sprint("part.", number)))
		if err != nil {
			return err
		}
		if err := errors.Join(v.copyBlocks(w, part, v.PartSizes[i]), part.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (v *version) copyBlocks(w io.Writer, r io.Reader, size int64) error {
	buffer := make([]byte, highwayhash.Size+min(size, v.BlockSize))
	for ; size > 0; size -= v.BlockSize {
		block := buffer[:highwayhash.Size+min(size, v.BlockSize)]
		if _, err := io.ReadFull(r, block); err != nil {
			return fmt.Errorf("its data is cut short: %w", err)
		}
		sum, data := block[:highwayhash.Size], block[highwayhash.Size:]
		if highwayhash.Sum(data, blockHashKey) != [highwayhash.Size]byte(sum) {
			return errors.New("its data does not match its checksum")
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}
