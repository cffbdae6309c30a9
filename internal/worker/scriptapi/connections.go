package scriptapi

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/storage"
)

const defaultRegion = "us-east-1"

// s3Resource is the value of an s3 resource, and what the clients make their settings from.
type s3Resource struct {
	Bucket    string `json:"bucket"`
	Region    string `json:"region"`
	EndPoint  string `json:"endPoint"`
	Port      int    `json:"port,omitempty"`
	UseSSL    bool   `json:"useSSL"`
	PathStyle bool   `json:"pathStyle"`
	AccessKey string `json:"accessKey"`
	SecretKey string `json:"secretKey"`
}

func (c s3Resource) host() string {
	if c.Port == 0 {
		return c.EndPoint
	}
	return c.EndPoint + ":" + strconv.Itoa(c.Port)
}

func (c s3Resource) url() string {
	if c.UseSSL {
		return "https://" + c.host()
	}
	return "http://" + c.host()
}

func (s *Session) readS3Resource(ctx context.Context, path string) (s3Resource, error) {
	path = strings.TrimPrefix(strings.TrimPrefix(path, "$res:"), "res://")
	value, err := s.Values.Resource(ctx, path)
	if err != nil {
		return s3Resource{}, err
	}
	// Some workspaces spell the keys as Amazon does.
	read := struct {
		s3Resource
		AccessKeyID, SecretAccessKey string
	}{s3Resource: s3Resource{UseSSL: true}}
	if json.Unmarshal(value, &read) != nil || read.Bucket == "" {
		return s3Resource{}, fmt.Errorf("%w: the resource %s does not describe a bucket; give it bucket, region, endPoint, useSSL, accessKey and secretKey", errBadRequest, path)
	}
	c := read.s3Resource
	c.AccessKey, c.SecretKey = cmp.Or(c.AccessKey, read.AccessKeyID), cmp.Or(c.SecretKey, read.SecretAccessKey)
	c.Region = cmp.Or(c.Region, defaultRegion)
	c.EndPoint = strings.TrimSuffix(cmp.Or(c.EndPoint, "s3."+c.Region+".amazonaws.com"), "/")
	if scheme, host, ok := strings.Cut(c.EndPoint, "://"); ok {
		c.EndPoint, c.UseSSL = host, scheme == "https"
	}
	return c, nil
}

// openS3Resource opens a bucket that is no storage of the workspace, so that its objects are not assets.
func (s *Session) openS3Resource(ctx context.Context, path string) (storage.Store, error) {
	c, err := s.readS3Resource(ctx, path)
	if err != nil {
		return nil, err
	}
	config := settings.Storage{Bucket: c.Bucket, Region: c.Region, AccessKey: c.AccessKey, SecretKey: c.SecretKey}
	if c.PathStyle || !strings.HasSuffix(c.EndPoint, ".amazonaws.com") {
		config.Endpoint = c.url()
	}
	set, _ := s.buckets.LoadOrStore(config, storage.NewSet(&settings.Settings{Storages: map[string]settings.Storage{settings.DefaultStorage: config}}))
	return set.(*storage.Set).Store(ctx, settings.DefaultStorage)
}

// connection describes the bucket of a resource, or else the run's own endpoint, where writes are seen and reads are pinned.
func (s *Session) connection(w http.ResponseWriter, r *http.Request) (s3Resource, error) {
	var body struct {
		Path string `json:"s3_resource_path"`
	}
	if err := readJSON(w, r, valueLimit, &body); err != nil {
		return s3Resource{}, err
	}
	if body.Path != "" {
		return s.readS3Resource(r.Context(), body.Path)
	}
	return s3Resource{
		Bucket: settings.DefaultStorage, Region: defaultRegion, EndPoint: s.server.Address(), PathStyle: true, AccessKey: s.Token, SecretKey: "unchecked",
	}, nil
}

// withConnection serves the settings that shape makes of a connection.
func withConnection(shape func(s3Resource) any) handler {
	return func(s *Session, w http.ResponseWriter, r *http.Request) error {
		c, err := s.connection(w, r)
		if err != nil {
			return err
		}
		return writeJSON(w, shape(c))
	}
}

func asResource(c s3Resource) any { return c }

func forPolars(c s3Resource) any {
	s3fs := map[string]any{"endpoint_url": c.url(), "use_ssl": c.UseSSL, "cache_regions": false, "client_kwargs": map[string]string{"region_name": c.Region}}
	options := map[string]string{"aws_endpoint_url": c.url(), "aws_region": c.Region, "aws_allow_http": strconv.FormatBool(!c.UseSSL)}
	if c.AccessKey != "" {
		s3fs["key"], s3fs["secret"] = c.AccessKey, c.SecretKey
		options["aws_access_key_id"], options["aws_secret_access_key"] = c.AccessKey, c.SecretKey
	}
	return map[string]any{"s3fs_args": s3fs, "storage_options": options, "s3_bucket": c.Bucket}
}

func forDuckDB(c s3Resource) any {
	style := "vhost"
	if c.PathStyle {
		style = "path"
	}
	quote := sqltext.QuoteString
	sql := fmt.Sprintf("CREATE OR REPLACE SECRET windmill_s3 (TYPE s3, ENDPOINT %s, REGION %s, URL_STYLE %s, USE_SSL %t, KEY_ID %s, SECRET %s);\n",
		quote(c.host()), quote(c.Region), quote(style), c.UseSSL, quote(c.AccessKey), quote(c.SecretKey))
	return map[string]string{"connection_settings_str": sql, "s3_bucket": c.Bucket}
}
