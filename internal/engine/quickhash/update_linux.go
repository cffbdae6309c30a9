package quickhash

// #cgo LDFLAGS: -Wl,--wrap=mbedtls_sha256_update
// #include <stddef.h>
import "C"

import (
	"crypto/sha256"
	"encoding"
	"encoding/binary"
	"unsafe"

	_ "github.com/duckdb/duckdb-go/v2" // It holds the function that is wrapped.
)

// foreignState is mbedtls_sha256_context on a little-endian machine. Were it to change, no signature would match.
type foreignState struct {
	pending [sha256.BlockSize]byte
	length  uint64
	words   [8]uint32
}

//export millraceHash
func millraceHash(context, input unsafe.Pointer, size C.size_t) C.int {
	if (*foreignState)(context).update(unsafe.Slice((*byte)(input), size)) != nil {
		return -1
	}
	return 0
}

// update passes the state through the marshalled form of crypto/sha256, which Go promises to keep reading.
func (f *foreignState) update(input []byte) error {
	const magic = "sha\x03"
	saved := append(make([]byte, 0, 2*sha256.BlockSize), magic...)
	for _, word := range f.words {
		saved = binary.BigEndian.AppendUint32(saved, word)
	}
	saved = binary.BigEndian.AppendUint64(append(saved, f.pending[:]...), f.length)
	hash := sha256.New()
	if err := hash.(encoding.BinaryUnmarshaler).UnmarshalBinary(saved); err != nil {
		return err
	}
	hash.Write(input)
	saved, err := hash.(encoding.BinaryAppender).AppendBinary(saved[:0])
	if err != nil {
		return err
	}
	saved = saved[len(magic):]
	for i := range f.words {
		f.words[i], saved = binary.BigEndian.Uint32(saved), saved[4:]
	}
	copy(f.pending[:], saved)
	f.length += uint64(len(input))
	return nil
}
