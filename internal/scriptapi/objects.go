package scriptapi

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/google/uuid"

	"github.com/millrace/millrace/pkg/assets"
)

// objectOf reads the object that a client names, whose key may be empty.
func objectOf(r *http.Request) (storageName, key string, err error) {
	query := r.URL.Query()
	if query.Get("s3_resource_path") != "" {
		return "", "", fmt.Errorf("%w: s3_resource_path is not supported yet; add the bucket under `storages:` in millrace.yaml, and use s3://<storage>/<key>",
			errBadRequest)
	}
	// TypeScript spells out the null storage of an object that Python made.
	if storageName = query.Get("storage"); storageName == "null" {
		storageName = ""
	}
	return storageName, strings.TrimLeft(query.Get("file_key"), "/"), nil
}

func (s *Session) uploadObject(w http.ResponseWriter, r *http.Request) error {
	storageName, key, err := objectOf(r)
	if err == nil {
		if key == "" {
			key = "windmill_uploads/upload_" + uuid.NewString()
		}
		_, err = s.Objects.Write(r.Context(), assets.NewObject(storageName, key), r.Body)
	}
	if err != nil {
		// Python does not look at the status, and reports only that the reply is not JSON.
		s.Run.Log(fmt.Sprintf("writing %s failed: %v", assets.NewObject(storageName, key), err))
		_, _ = io.Copy(io.Discard, r.Body)
		return err
	}
	return writeJSON(w, map[string]string{"file_key": key})
}

func (s *Session) downloadObject(w http.ResponseWriter, r *http.Request) error {
	storageName, key, err := objectOf(r)
	if err != nil {
		return err
	}
	body, err := s.Objects.Read(r.Context(), assets.NewObject(storageName, key), 0, -1)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	send(w, body)
	return nil
}

// send breaks the connection on an error, so that half an object is never taken for the whole.
func send(w http.ResponseWriter, body io.ReadCloser) {
	defer body.Close()
	if _, err := io.Copy(w, body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

func (s *Session) deleteObject(_ http.ResponseWriter, r *http.Request) error {
	storageName, key, err := objectOf(r)
	if err != nil {
		return err
	}
	return s.Objects.Delete(r.Context(), assets.NewObject(storageName, key))
}
