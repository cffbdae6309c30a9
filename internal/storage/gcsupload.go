package storage

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// statusUnfinished is how GCS acknowledges a block that is not the last.
const statusUnfinished = http.StatusPermanentRedirect

// upload sends a small object in one request, and a large one in blocks. Either appears whole or not at all.
func (c *gcsClient) upload(ctx context.Context, address string, object gcsObject, body io.Reader) (written gcsObject, err error) {
	description, err := json.Marshal(object)
	if err != nil {
		return written, err
	}
	var pending bytes.Buffer
	last, err := fill(&pending, body)
	if err != nil {
		return written, err
	}
	if last {
		return c.uploadWhole(ctx, address, description, pending.Bytes())
	}
	session, err := c.beginUpload(ctx, address, description)
	if err != nil {
		return written, err
	}
	for offset := 0; ; {
		block, total := pending.Bytes(), strconv.Itoa(offset+pending.Len())
		if !last {
			block, total = block[:blockSize], "*"
		}
		header := http.Header{"Content-Range": {fmt.Sprintf("bytes %d-%d/%s", offset, offset+len(block)-1, total)}}
		answer, err := c.call(ctx, http.MethodPut, session, header, block, &written)
		if err != nil {
			return written, err
		}
		if answer.status != statusUnfinished {
			if !last || written.Size != int64(offset+len(block)) {
				return written, fmt.Errorf("the server ended the upload with %d bytes, after %d were sent", written.Size, offset+len(block))
			}
			return written, nil
		}
		// The server may have kept only the start of the block.
		end, err := strconv.Atoi(strings.TrimPrefix(answer.header.Get("Range"), "bytes=0-"))
		kept := end + 1 - offset
		if err != nil || kept <= 0 || kept > len(block) || kept == pending.Len() {
			return written, fmt.Errorf("the server has the range %q of an upload, after a block at %d", answer.header.Get("Range"), offset)
		}
		offset += kept
		pending.Next(kept)
		if !last {
			if last, err = fill(&pending, body); err != nil {
				return written, err
			}
		}
	}
}

// fill reads one byte more than a block, to learn whether the block is the last.
func fill(pending *bytes.Buffer, body io.Reader) (last bool, err error) {
	if _, err = io.CopyN(pending, body, int64(blockSize+1-pending.Len())); errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

func (c *gcsClient) uploadWhole(ctx context.Context, address string, description, content []byte) (written gcsObject, err error) {
	boundary := rand.Text()
	part := func(kind string) []byte {
		return fmt.Appendf(nil, "\r\n--%s\r\nContent-Type: %s\r\n\r\n", boundary, kind)
	}
	body := slices.Concat(part("application/json")[2:], description, part("application/octet-stream"), content, []byte("\r\n--"+boundary+"--\r\n"))
	header := http.Header{"Content-Type": {"multipart/related; boundary=" + boundary}}
	_, err = c.call(ctx, http.MethodPost, address+"?uploadType=multipart", header, body, &written)
	return written, err
}

// beginUpload takes only the query of the address that the server gives, since an emulator seldom knows its own.
func (c *gcsClient) beginUpload(ctx context.Context, address string, description []byte) (session string, err error) {
	answer, err := c.call(ctx, http.MethodPost, address+"?uploadType=resumable", http.Header{"Content-Type": {"application/json"}}, description, nil)
	if err != nil {
		return "", err
	}
	location, err := url.Parse(answer.header.Get("Location"))
	if err != nil || !location.Query().Has("upload_id") {
		return "", errors.New("the server began no upload")
	}
	return address + "?" + location.Query().Encode(), nil
}
