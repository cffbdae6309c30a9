package httpapi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/operations"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/webhook"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// nameLimit leaves room under the 255 bytes that a file's name may have.
const nameLimit = 200

// unsafeInName matches what DuckDB would take for a glob or a Hive partition, or a URL for its own syntax.
var unsafeInName = regexp.MustCompile(`[^\pL\pN._ ()-]`)

// safeName keeps the end of a long name, which says what kind of file it is.
func safeName(name string) string {
	name = unsafeInName.ReplaceAllString(path.Base(strings.ReplaceAll(name, `\`, "/")), "_")
	if name = strings.ToValidUTF8(name[max(0, len(name)-nameLimit):], ""); strings.Trim(name, ". ") == "" {
		return "file"
	}
	return name
}

func (s *Server) upload(r *http.Request) (any, error) {
	if err := s.checkUpload(r.ContentLength); err != nil {
		return nil, err
	}
	key, _, err := s.storeUpload(r.Context(), r.URL.Query().Get("name"), r.Body, 0)
	return api.Object{Key: key}, err
}

func (s *Server) checkUpload(size int64) error {
	if limit := s.Storage.Settings.Limits.Upload; size > limit {
		return operations.TooLarge("the upload", limit, "put the file in a storage and pass its s3:// URI, or raise limits.upload")
	}
	return nil
}

// storeUpload keeps a file under the hash of its content, so that the same file sent twice is the same input.
// earlier is the size of the request's other files.
func (s *Server) storeUpload(ctx context.Context, name string, content io.Reader, earlier int64) (key string, size int64, err error) {
	counted := &uploadCount{reservation: reservationOf(ctx)}
	defer counted.release()
	spool, err := unnamedFile()
	if err != nil {
		return "", 0, err
	}
	defer spool.Close()
	sum := sha256.New()
	size, err = io.Copy(io.MultiWriter(counted, spool, sum), io.LimitReader(content, s.Storage.Settings.Limits.Upload-earlier))
	if err == nil {
		// A byte past the limit is not counted, so that it gets 413 and not 429.
		var extra int64
		extra, err = io.Copy(io.Discard, io.LimitReader(content, 1))
		size += extra
	}
	if errors.As(err, new(*fs.PathError)) || isRefusal(err) {
		return "", 0, fmt.Errorf("receive the upload: %w", err)
	} else if err != nil {
		return "", 0, diagnostic.InvalidArgument.Errorf("the upload was cut short: %w", err)
	} else if err := s.checkUpload(earlier + size); err != nil {
		return "", 0, err
	}
	// A file that has come whole waits however long it takes, since to send it again would cost more.
	buffers, buffered := s.admission().uploads, min(size, uploadBuffer)
	if err := buffers.Acquire(ctx, buffered); err != nil {
		return "", 0, err
	}
	defer buffers.Release(buffered)
	key, err = s.StoreUpload(ctx, sum.Sum(nil), safeName(name), io.NewSectionReader(spool, 0, size))
	return key, size, err
}

// uploadCount counts what is written to it among the uploads on the server's disk.
type uploadCount struct {
	reservation *reservation
	size        int64
}

func (c *uploadCount) Write(p []byte) (int, error) {
	t, n := c.reservation, int64(len(p))
	if t.privileged {
		return len(p), nil
	}
	if t.uploaded.add(t.sender, n) {
		if t.uploaded.add(everyone, n) {
			c.size += n
			return len(p), nil
		}
		t.uploaded.add(t.sender, -n)
	}
	return 0, tooBusy("too many uploads are on the server's disk")
}

func (c *uploadCount) release() {
	c.reservation.uploaded.add(c.reservation.sender, -c.size)
	c.reservation.uploaded.add(everyone, -c.size)
}

// uploadTo takes the body as one file, and runs a script on it. The query's other parameters are further arguments.
func (s *Server) uploadTo(w http.ResponseWriter, r *http.Request) error {
	script, err := s.scriptOfRequest(r, api.ScopeUpload)
	if err == nil {
		err = s.checkUpload(r.ContentLength)
	}
	if err != nil {
		return err
	}
	query := r.URL.Query()
	param, err := operations.ParameterName(script, query.Get("param"), true)
	if err != nil {
		return diagnostic.InvalidArgument.Wrap(err)
	}
	in, err := s.readIncoming(r, script, nil)
	if err != nil {
		return err
	}
	args := map[string]any{}
	for _, p := range script.Params {
		if query.Has(p.Name) && !p.Object && !slices.Contains([]string{"name", "param", "wait"}, p.Name) {
			args[p.Name] = query.Get(p.Name)
		}
	}
	if query.Has("partition") {
		args["partition"] = query.Get("partition")
	}
	if args[param], err = in.files.Save(cmp.Or(query.Get("name"), "upload"), r.Body); err != nil {
		return err
	}
	in.call = webhook.Call{IsJSON: true, SkipPreprocessor: true}
	if in.call.Payload, err = json.Marshal(args); err == nil {
		err = s.accept(r.Context(), in)
	}
	switch {
	case err != nil:
		return err
	case query.Get("wait") == "true":
		return s.replyWithResult(w, r, script.Path, in.run)
	}
	return replyWithID(w, r, script.Path, in.run)
}

// formFiles stores the files of one request.
type formFiles struct {
	server *Server
	ctx    context.Context
	script *deploy.Script
	keys   []string
	size   int64
}

// Save implements webhook.Files.
func (f *formFiles) Save(name string, content io.Reader) (json.RawMessage, error) {
	key, size, err := f.server.storeUpload(f.ctx, name, content, f.size)
	if err != nil {
		return nil, err
	}
	f.keys, f.size = append(f.keys, key), f.size+size
	return json.Marshal(map[string]string{"s3": key, "filename": name})
}

// Spool implements webhook.Files.
func (f *formFiles) Spool() io.ReadWriter { return reservationOf(f.ctx).newSpool() }

// Bind gives a list, as Windmill does, unless the script takes one S3Object there.
func (f *formFiles) Bind(field string, objects []json.RawMessage) (string, any) {
	if only, err := operations.ParameterName(f.script, "", true); err == nil && only != "" && !f.script.HasParam(field) && !f.script.HasPreprocessor {
		field = only
	}
	if len(objects) == 1 && slices.ContainsFunc(f.script.Params, func(p deploy.Param) bool { return p.Name == field && p.Object }) {
		return field, objects[0]
	}
	return field, objects
}
