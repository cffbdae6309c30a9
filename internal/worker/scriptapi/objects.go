package scriptapi

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/storage/s3api"
	"github.com/millrace/millrace/pkg/assets"
)

// location is the object that a client names. Its key may be empty.
type location struct {
	storage, key string
	// bucket is set if the client names an s3 resource, in place of a storage.
	bucket storage.Store
}

func (l location) object() assets.Asset { return assets.NewObject(l.storage, l.key) }

func (s *Session) locate(r *http.Request) (l location, err error) {
	query := r.URL.Query()
	l.key = strings.TrimLeft(query.Get("file_key"), "/")
	if s.Partition != "" {
		l.key = strings.ReplaceAll(l.key, assets.PartitionToken, s.Partition)
	}
	// TypeScript spells out the null storage of an object that Python made.
	if l.storage = query.Get("storage"); l.storage == "null" {
		l.storage = ""
	}
	if path := query.Get("s3_resource_path"); path != "" {
		l.bucket, err = s.openS3Resource(r.Context(), path)
	}
	return l, err
}

func (s *Session) uploadObject(w http.ResponseWriter, r *http.Request) error {
	l, err := s.locate(r)
	if l.key == "" {
		l.key = "windmill_uploads/upload_" + uuid.NewString()
	}
	switch {
	case err != nil:
	case l.bucket != nil:
		_, err = l.bucket.Put(r.Context(), l.key, r.Body, time.Now())
	default:
		_, err = s.Objects.Write(r.Context(), l.object(), r.Body)
	}
	if err != nil {
		// Python does not look at the status, and reports only that the reply is not JSON.
		s.Run.Log(fmt.Sprintf("writing %s failed: %v", l.object(), err))
		s.lastWriteError.Store(&err)
		_, _ = io.Copy(io.Discard, r.Body)
		return err
	}
	return writeJSON(w, map[string]string{"file_key": l.key})
}

// LastWriteError is why a client's call to write an object last failed, if one has.
func (s *Session) LastWriteError() error {
	if fault := s.lastWriteError.Load(); fault != nil {
		return *fault
	}
	return nil
}

func (s *Session) downloadObject(w http.ResponseWriter, r *http.Request) error {
	var body io.ReadCloser
	l, err := s.locate(r)
	switch {
	case err != nil:
	case l.bucket != nil:
		body, err = l.bucket.Open(r.Context(), l.key, 0, -1)
	default:
		body, err = s.Objects.Read(r.Context(), l.object(), 0, -1)
	}
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	s3api.Send(w, body)
	return nil
}

func (s *Session) deleteObject(_ http.ResponseWriter, r *http.Request) error {
	switch l, err := s.locate(r); {
	case err != nil:
		return err
	case l.bucket != nil:
		return l.bucket.Delete(r.Context(), l.key)
	default:
		return s.Objects.Delete(r.Context(), l.object())
	}
}

const defaultExpirySeconds = 12 * 60 * 60

// presignedURL lets a program without the run's token read one object, while the run lasts.
type presignedURL struct {
	token   string
	object  assets.Asset
	expires time.Time
}

type s3Object struct {
	Key       string `json:"s3"`
	Storage   string `json:"storage,omitempty"`
	Presigned string `json:"presigned"`
}

func (s *Session) signObjects(w http.ResponseWriter, r *http.Request) error {
	body := struct {
		Objects []s3Object `json:"s3_objects"`
		Seconds int32      `json:"expiry_secs"`
	}{Seconds: defaultExpirySeconds}
	if err := readJSON(w, r, valueLimit, &body); err != nil {
		return err
	}
	expires := time.Now().Add(time.Duration(body.Seconds) * time.Second)
	s.server.mu.Lock()
	for i, object := range body.Objects {
		signature := rand.Text()
		s.server.presigned[signature] = presignedURL{s.Token, assets.NewObject(object.Storage, strings.TrimLeft(object.Key, "/")), expires}
		body.Objects[i].Presigned = "sig=" + signature
	}
	s.server.mu.Unlock()
	return writeJSON(w, body.Objects)
}

func (s *Server) servePresigned(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	link := s.presigned[r.URL.Query().Get("sig")]
	s.mu.Unlock()
	storageName := r.PathValue("storage")
	// This is how Python spells an object's missing storage.
	if storageName == "None" {
		storageName = ""
	}
	err := fmt.Errorf("%w: the link has expired, or is for another object", landing.ErrForbidden)
	if link.object == assets.NewObject(storageName, r.PathValue("key")) && time.Now().Before(link.expires) {
		err = s.withSession(link.token, w, r, func(session *Session, w http.ResponseWriter, r *http.Request) error {
			return session.s3.Get(w, r, link.object)
		})
	}
	if err != nil {
		http.Error(w, err.Error(), statusOf(err))
	}
}
