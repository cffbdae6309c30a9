package s3api

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
)

// oneObject keeps what is written to it.
type oneObject struct {
	Objects
	content []byte
}

func (*oneObject) StorageOf(bucket string) string { return bucket }

func (o *oneObject) Write(_ context.Context, _ assets.Asset, body io.Reader) (_ storage.Info, err error) {
	o.content, err = io.ReadAll(body)
	return storage.Info{}, err
}

// FuzzChunkedBody holds that a body arrives whole, and that one cut short is never taken for less.
func FuzzChunkedBody(f *testing.F) {
	f.Add([]byte("a,b\r\n0\r\n\r\n"), uint16(4), uint16(0), true)
	f.Add([]byte("some rows"), uint16(3), uint16(50), false)
	f.Fuzz(func(t *testing.T, content []byte, size, cut uint16, signed bool) {
		var body []byte
		signature, chunkSize := "", int(size)+1
		if signed {
			// No chunk but the last may be under 8 KiB.
			signature, chunkSize = fmt.Sprintf(";chunk-signature=%064x", 1), chunkSize+8<<10
		}
		for chunk := range slices.Chunk(content, chunkSize) {
			body = fmt.Appendf(body, "%x%s\r\n%s\r\n", len(chunk), signature, chunk)
		}
		body = fmt.Appendf(body, "0%s\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n", signature)
		request := httptest.NewRequest(http.MethodPut, "/bucket/key", bytes.NewReader(body[:max(len(body)-int(cut), 0)]))
		request.Header.Set("X-Amz-Content-Sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD")
		var object oneObject
		err := (&Endpoint{Objects: &object}).Serve(httptest.NewRecorder(), request)
		if err == nil && !bytes.Equal(object.content, content) || err != nil && cut == 0 {
			t.Fatalf("%q is stored (%v)", object.content, err)
		}
	})
}

func FuzzRange(f *testing.F) {
	for _, header := range []string{"bytes=0-9", "bytes=5-", "bytes=-3", "bytes=9-2", "bytes=--3", "bytes=0-1,4-5"} {
		f.Add(header, uint32(7))
	}
	f.Fuzz(func(t *testing.T, header string, size uint32) {
		if offset, length, _ := parseRange(header, int64(size)); length > 0 && (offset < 0 || offset > int64(size)-length) {
			t.Fatalf("%d bytes from %d", length, offset)
		}
	})
}
