package server

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"regexp"
	"time"

	"github.com/millrace/millrace/internal/api"
	"github.com/millrace/millrace/internal/storage"
)

// unsafeInName matches what DuckDB would take for a glob or a Hive partition, or a URL for its own syntax.
var unsafeInName = regexp.MustCompile(`[^\pL\pN._ ()-]`)

// upload stores a file under the hash of its content, so that the same file sent twice is the same input.
func (s *Server) upload(r *http.Request) (any, error) {
	spool, err := os.CreateTemp("", "millrace-upload-")
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return nil, err
	}
	sum := sha256.New()
	size, err := io.Copy(io.MultiWriter(spool, sum), r.Body)
	if err != nil {
		return nil, fmt.Errorf("receive the upload: %w", err)
	}
	shelf := s.Site.Shelves.Uploads
	name := unsafeInName.ReplaceAllString(path.Base(r.URL.Query().Get("name")), "_")
	key := fmt.Sprintf("%s%x/%s", shelf.Prefix, sum.Sum(nil)[:16], name)
	if err := storage.CheckKey(key); err != nil {
		return nil, badRequest(err)
	}
	// Writing it again would give it a new stamp, and so make it a new input.
	if _, err = shelf.Store.Stat(r.Context(), key); errors.Is(err, storage.ErrNotFound) {
		_, err = shelf.Store.Put(r.Context(), key, io.NewSectionReader(spool, 0, size), time.Now())
	}
	return api.Object{Key: key}, err
}
