package settings

import (
	"cmp"
	"path"
	"path/filepath"
)

// Service is the kind of server that holds a bucket.
type Service string

// S3 is the zero value, which a folder has too.
const (
	S3    Service = ""
	Azure Service = "azure"
	GCS   Service = "gcs"
)

// DefaultCredentials, as a Storage's Credentials, stands for Google's application default credentials.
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

// canonicalPath names a folder so that two storages over the same place agree on it.
func (s Storage) canonicalPath(folder string) string {
	if s.Path != "" {
		return path.Join(filepath.ToSlash(s.Path), folder) + "/"
	}
	return s.ServiceURL() + " " + s.URL(folder)
}
