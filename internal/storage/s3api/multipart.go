package s3api

import (
	"crypto/rand"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync"

	"github.com/millrace/millrace/pkg/assets"
)

// multipartUploads holds the parts of unfinished uploads, in files that are already unlinked.
type multipartUploads struct {
	mu    sync.Mutex
	parts map[string]map[int]*os.File
}

var errNoUpload = fmt.Errorf("%w: no such upload or part", ErrBadRequest)

func (e *Endpoint) multipart(w http.ResponseWriter, r *http.Request, object assets.Asset) error {
	id := r.URL.Query().Get("uploadId")
	switch {
	case id == "":
		writeXML(w, http.StatusOK, struct {
			XMLName  xml.Name `xml:"InitiateMultipartUploadResult"`
			UploadID string   `xml:"UploadId"`
		}{UploadID: e.uploads.begin()})
		return nil
	case r.Method == http.MethodPut:
		number, err := strconv.Atoi(r.URL.Query().Get("partNumber"))
		if err != nil {
			return errNoUpload
		}
		w.Header().Set("ETag", fmt.Sprintf(`"%s-%d"`, id, number))
		return e.uploads.add(id, number, r.Body)
	}
	parts := e.uploads.take(id)
	defer discard(parts)
	if r.Method == http.MethodDelete {
		return nil
	}
	var completion struct{ Part []struct{ PartNumber int } }
	if err := xml.NewDecoder(r.Body).Decode(&completion); err != nil || parts == nil {
		return errNoUpload
	}
	var readers []io.Reader
	for _, part := range completion.Part {
		if parts[part.PartNumber] == nil {
			return errNoUpload
		}
		readers = append(readers, parts[part.PartNumber])
	}
	info, err := e.Objects.Write(r.Context(), object, io.MultiReader(readers...))
	if err == nil {
		writeXML(w, http.StatusOK, struct {
			XMLName xml.Name `xml:"CompleteMultipartUploadResult"`
			ETag    string
		}{ETag: etag(info)})
	}
	return err
}

func (u *multipartUploads) begin() string {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.parts == nil {
		u.parts = map[string]map[int]*os.File{}
	}
	id := rand.Text()
	u.parts[id] = map[int]*os.File{}
	return id
}

func (u *multipartUploads) add(id string, number int, body io.Reader) error {
	file, err := os.CreateTemp("", "millrace-part-")
	if err != nil {
		return err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = io.Copy(file, body)
	}
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if err == nil && u.parts[id] == nil {
		err = errNoUpload
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	if earlier := u.parts[id][number]; earlier != nil {
		_ = earlier.Close()
	}
	u.parts[id][number] = file
	return nil
}

func (u *multipartUploads) take(id string) map[int]*os.File {
	u.mu.Lock()
	defer u.mu.Unlock()
	parts := u.parts[id]
	delete(u.parts, id)
	return parts
}

// DiscardUploads drops the uploads that were begun and never finished.
func (e *Endpoint) DiscardUploads() {
	e.uploads.mu.Lock()
	defer e.uploads.mu.Unlock()
	for _, parts := range e.uploads.parts {
		discard(parts)
	}
	e.uploads.parts = nil
}

func discard(parts map[int]*os.File) {
	for _, file := range parts {
		_ = file.Close()
	}
}
