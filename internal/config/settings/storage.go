package settings

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Service is the kind of server that holds a bucket.
type Service string

// S3 is the zero value, which a folder has too.
const (
	S3    Service = ""
	Azure Service = "azure"
	GCS   Service = "gcs"
)

// DefaultCredentials is the value of a Storage's Credentials that stands for Google's application default credentials.
const DefaultCredentials = "default"

// Storage is a folder when Path is set, and otherwise a bucket.
type Storage struct {
	Path string

	Service  Service
	Bucket   string // on Azure, the container
	Prefix   string // no slash at either end
	Region   string
	Endpoint string // a URL; empty means the cloud's own
	// AccessKey and SecretKey are an S3 key, where none means the usual AWS credential chain, or
	// the HMAC key that a stock DuckDB needs for GCS. On Azure, SecretKey is the key of Account,
	// where none means workload identity.
	AccessKey string
	SecretKey string
	Account   string
	// Credentials is the JSON key of a Google service account, or DefaultCredentials. An emulator needs none.
	Credentials string
}

// URL names a folder of a bucket as DuckDB does. It ends in a slash.
func (s Storage) URL(folder string) string {
	scheme := map[Service]string{S3: "s3://", Azure: "az://", GCS: "gs://"}[s.Service]
	return scheme + path.Join(s.Bucket, s.Prefix, folder) + "/"
}

// ServiceURL is where requests go. It is empty for Amazon's S3, whose client works that out.
func (s Storage) ServiceURL() string {
	switch s.Service {
	case Azure:
		return cmp.Or(s.Endpoint, "https://"+s.Account+".blob.core.windows.net")
	case GCS:
		return cmp.Or(s.Endpoint, "https://storage.googleapis.com")
	}
	return s.Endpoint
}

// String says where the storage is, without any credential.
func (s Storage) String() string {
	switch {
	case s.Path != "":
		return "the folder " + s.Path
	case s.ServiceURL() == "":
		return s.URL("")
	}
	return s.URL("") + " at " + s.ServiceURL()
}

// CanonicalPath names a folder so that two storages over the same place agree on it.
func (s Storage) CanonicalPath(folder string) string {
	if s.Path != "" {
		return path.Join(filepath.ToSlash(s.Path), folder) + "/"
	}
	return s.ServiceURL() + " " + s.URL(folder)
}

// accountName becomes part of a host's name.
var accountName = regexp.MustCompile(`^[a-z0-9]+$`)

// locationKeys may stand inside azure: or gcs:, or beside it.
var locationKeys = []string{"endpoint", "prefix"}

func (r *reader) storage(name string, v value) {
	r.checkName(v, "storage", name)
	var s Storage
	once := func(key string, field *string, read func(value) string) func(value) {
		return func(entry value) {
			if *field != "" {
				r.fail(entry.line, fmt.Sprintf("%s has %s twice", v.name, key), "remove one")
			}
			*field = read(entry)
		}
	}
	withLocation := func(known fields) fields {
		known["prefix"], known["endpoint"] = once("prefix", &s.Prefix, r.folder), once("endpoint", &s.Endpoint, r.endpoint)
		return known
	}
	valid := r.mapping(v, withLocation(fields{
		"path":       r.into(&s.Path, r.localPath),
		"bucket":     r.into(&s.Bucket, r.nonEmpty),
		"region":     r.into(&s.Region, r.text),
		"access_key": r.into(&s.AccessKey, r.text),
		"secret_key": r.into(&s.SecretKey, r.text),
		string(Azure): func(v value) {
			s.Service = Azure
			r.mapping(v, withLocation(fields{
				"account":   r.into(&s.Account, r.azureAccount),
				"container": r.into(&s.Bucket, r.nonEmpty),
				"key":       r.into(&s.SecretKey, r.azureKey),
			}), "account", "container")
		},
		string(GCS): func(v value) {
			s.Service = GCS
			r.mapping(v, withLocation(fields{
				"bucket":      r.into(&s.Bucket, r.nonEmpty),
				"credentials": r.into(&s.Credentials, r.serviceAccount),
				"hmac_key":    r.into(&s.AccessKey, r.text),
				"hmac_secret": r.into(&s.SecretKey, r.text),
			}), "bucket")
		},
	}))
	if valid {
		r.checkStorage(v, s)
	}
	s.Endpoint = normalizeEndpoint(s)
	// Another server gets this machine's Google identity only if the settings ask for that.
	if s.Service == GCS && s.Credentials == "" && s.Endpoint == "" {
		s.Credentials = DefaultCredentials
	}
	r.settings.Storages[name] = s
}

func (r *reader) checkStorage(v value, s Storage) {
	r.entries(v, func(key string, _ value) {
		if s.Service != S3 && key != string(s.Service) && !slices.Contains(locationKeys, key) {
			r.fail(v.line, fmt.Sprintf("%s has both %s and %s", v.name, s.Service, key), fmt.Sprintf("keep only prefix: and endpoint: beside %s:", s.Service))
		}
	})
	halfKey := (s.AccessKey == "") != (s.SecretKey == "")
	switch {
	case s.Path == "" && s.Bucket == "":
		r.fail(v.line, v.name+" says nowhere to keep objects", "add path: for a folder, bucket: for S3, azure: or gcs:")
	case s.Path != "" && s != Storage{Path: s.Path}:
		r.fail(v.line, v.name+" has both a path and the settings of a bucket", "keep path: alone for a folder; inside a bucket, use prefix:")
	case strings.Contains(s.Bucket, "/"):
		r.fail(v.line, fmt.Sprintf("%q is not the name of a bucket or a container", s.Bucket), "write the bare name, and put a folder in prefix:")
	case s.Service == S3 && halfKey:
		r.fail(v.line, v.name+" has only one of access_key and secret_key", "give both, or neither to use the usual AWS credentials")
	case s.Service == GCS && halfKey:
		r.fail(v.line, v.name+" has only one of hmac_key and hmac_secret", "give both, or neither")
	}
}

// endpoint keeps credentials out of a URL that is shown in errors and sent to other programs.
func (r *reader) endpoint(v value) string {
	text := r.httpURL(v)
	if u, err := url.Parse(text); err == nil && (u.User != nil || u.RawQuery != "") {
		r.fail(v.line, v.name+" has a password or a query", "write only the server's address, and give the key in its own setting")
	}
	return text
}

// normalizeEndpoint accepts both of the ways in which each emulator's address is commonly written.
func normalizeEndpoint(s Storage) string {
	if s.Service == GCS {
		return strings.TrimSuffix(s.Endpoint, "/storage/v1")
	}
	if u, err := url.Parse(s.Endpoint); err == nil && s.Service == Azure && u.Host != "" && u.Path == "" {
		// A host with no domain cannot name the account, so the path must.
		if host := u.Hostname(); net.ParseIP(host) != nil || !strings.Contains(host, ".") {
			return s.Endpoint + "/" + s.Account
		}
	}
	return s.Endpoint
}

func (r *reader) azureAccount(v value) string {
	text := r.nonEmpty(v)
	if !accountName.MatchString(text) {
		r.fail(v.line, v.name+" is not the name of a storage account", "write the bare name, in lower-case letters and digits")
	}
	return text
}

func (r *reader) azureKey(v value) string {
	text := strings.TrimSpace(r.nonEmpty(v))
	if _, err := base64.StdEncoding.DecodeString(text); err != nil {
		r.fail(v.line, v.name+" is not base64", "give one of the account's access keys, and not a connection string or a SAS token")
	}
	return text
}

// serviceAccount returns the JSON that the value holds or names. Google's other kinds of
// credentials can call any URL or run a program, so they come only from the process's environment.
func (r *reader) serviceAccount(v value) string {
	const fix = "give the JSON key of a service account, or the path of its file"
	text := strings.TrimSpace(r.text(v))
	if text == "" || text == DefaultCredentials {
		return text
	}
	if !strings.HasPrefix(text, "{") {
		content, err := os.ReadFile(r.localPath(v))
		if err != nil {
			// What was taken for a path may be a key, so only the cause is shown.
			r.fail(v.line, fmt.Sprintf("%s is neither JSON nor a file that can be read: %v", v.name, errors.Unwrap(err)), fix)
			return ""
		}
		text = string(content)
	}
	var key struct {
		Type       string `json:"type"`
		Email      string `json:"client_email"`
		PrivateKey string `json:"private_key"`
	}
	if json.Unmarshal([]byte(text), &key) != nil || key.Type != "service_account" || key.Email == "" || key.PrivateKey == "" {
		r.fail(v.line, v.name+" is not a service account's key", fix)
	}
	return text
}
