package scriptapi

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/pkg/assets"
)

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
	l := s.presigned[r.URL.Query().Get("sig")]
	s.mu.Unlock()
	storageName := r.PathValue("storage")
	// This is how Python spells an object's missing storage.
	if storageName == "None" {
		storageName = ""
	}
	err := fmt.Errorf("%w: the link has expired, or is for another object", landing.ErrForbidden)
	if l.object == assets.NewObject(storageName, r.PathValue("key")) && time.Now().Before(l.expires) {
		err = s.withSession(l.token, w, r, func(session *Session, w http.ResponseWriter, r *http.Request) error {
			return session.s3.Get(w, r, l.object)
		})
	}
	if err != nil {
		http.Error(w, err.Error(), statusOf(err))
	}
}
