// Package registry reads Kafka records in the formats of Confluent's Schema Registry: Avro, Protobuf and JSON Schema.
package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

const (
	// maxVersions is how many of a subject's latest versions give the type of value its fields.
	maxVersions      = 100
	parallelRequests = 8
)

// Config says where a registry is.
type Config struct {
	// Field is the key of the trigger file that names the resource.
	Field          string
	URLs           []string
	User, Password string
	TLS            *tls.Config
}

// Registry remembers the schemas that it has fetched. It is for one goroutine at a time.
type Registry struct {
	field, name string
	web         *http.Client
	client      *sr.Client
	schemas     map[schemaID]schema
	versions    map[sr.SubjectVersion]sr.SubjectSchema
}

// schema is a compiled one.
type schema interface {
	// choose gives a record's format. It reads any message indexes, and returns what follows them.
	choose(framed []byte) (_ *format, rest []byte, err error)
	// typeOf gives the type of the schema's records, or of the Protobuf messages with these names.
	typeOf(messages []string) (_ *triggers.ValueType, guessed bool)
}

// format is that of one kind of record. It is also the schema that has only that kind.
type format struct {
	valueType *triggers.ValueType
	write     func(w *writer, body []byte)
}

func (f *format) choose(framed []byte) (*format, []byte, error) { return f, framed, nil }
func (f *format) typeOf([]string) (*triggers.ValueType, bool)   { return f.valueType, false }

// source is the text of a schema, under the name by which others refer to it.
type source struct{ name, text string }

// Open connects to nothing.
func Open(c Config) (*Registry, error) {
	var hosts []string
	for _, address := range c.URLs {
		if parsed, err := url.Parse(address); err == nil && (parsed.Scheme == "https" || parsed.Scheme == "http") && parsed.Host != "" {
			hosts = append(hosts, parsed.Host)
		}
	}
	if len(hosts) == 0 || len(hosts) < len(c.URLs) {
		return nil, triggers.BadResource(c.Field, "its schema_registry.url is missing, or is not a URL", "write, for example, url: https://registry.example.com:8081")
	}
	r := &Registry{
		field: c.Field, name: "the schema registry at " + strings.Join(hosts, ", "), web: adapter.WebClient(c.TLS),
		schemas: map[schemaID]schema{}, versions: map[sr.SubjectVersion]sr.SubjectSchema{},
	}
	options := []sr.ClientOpt{sr.URLs(c.URLs...), sr.HTTPClient(r.web), sr.UserAgent("millrace")}
	if c.User != "" || c.Password != "" {
		options = append(options, sr.BasicAuth(c.User, c.Password))
	}
	var err error
	r.client, err = sr.NewClient(options...)
	return r, err
}

// Close ends the connections that are kept open.
func (r *Registry) Close() { r.web.CloseIdleConnections() }

func statusOf(err error) int {
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok {
		return answer.StatusCode
	}
	return 0
}

// isHidden is true of the answer about a subject that does not exist, or that the account may not read.
func isHidden(err error) bool {
	return statusOf(err) == http.StatusNotFound || statusOf(err) == http.StatusForbidden
}

// explain does not wrap the error, since a pump takes one that is a deadline for its own.
func (r *Registry) explain(err error) error {
	var cause, fix string
	switch status := statusOf(err); status {
	case 0:
		cause, fix = fmt.Sprintf("cannot reach %s: %v", r.name, err), "check that the registry is running, and that schema_registry.url and its TLS settings are right"
	case http.StatusUnauthorized, http.StatusForbidden:
		cause, fix = fmt.Sprintf("%s refused the credentials: %.200s", r.name, err), "correct the credentials in the resource's schema_registry, or let that account read the topic's subjects"
	default:
		cause, fix = fmt.Sprintf("%s answered %d: %.200s", r.name, status, err), "check that the registry is healthy, and that schema_registry.url is right"
	}
	fault := diagnostic.TriggerError.New(cause).WithField(r.field).WithFix(fix)
	if statusOf(err) == http.StatusForbidden {
		return fault.WithCause(errForbidden)
	}
	return fault
}

// errForbidden is wrapped by the fault of an account that may not read something. One that may read schemas by their ids can do without subjects.
var errForbidden = errors.New("forbidden")

// errUnusable is wrapped by the faults of a schema itself, which asking again does not mend.
var errUnusable = errors.New("cannot be used")

// schema is nil if the registry has none with that id.
func (r *Registry) schema(ctx context.Context, id schemaID) (schema, error) {
	if known := r.schemas[id]; known != nil {
		return known, nil
	}
	var found sr.SubjectSchema
	var err error
	if id.guid != "" {
		found, err = r.client.SchemaByGUID(ctx, id.guid)
	} else {
		found.Schema, err = r.client.SchemaByID(ctx, id.number)
	}
	if statusOf(err) == http.StatusNotFound {
		return nil, nil
	} else if err != nil {
		return nil, r.explain(err)
	}
	return r.compile(ctx, id, found.Schema)
}

func (r *Registry) compile(ctx context.Context, id schemaID, found sr.Schema) (compiled schema, err error) {
	if known := r.schemas[id]; known != nil {
		return known, nil
	}
	var sources []source
	if err = r.addSources(ctx, "the schema", found, &sources, map[string]bool{}); err != nil && statusOf(err) != http.StatusNotFound {
		return nil, r.explain(err)
	}
	switch {
	case err != nil:
	case found.Type == sr.TypeProtobuf:
		compiled, err = compileProtobuf(ctx, sources)
	case found.Type == sr.TypeJSON:
		compiled, err = compileJSONSchema(sources)
	default:
		compiled, err = compileAvro(sources)
	}
	if err != nil {
		return nil, diagnostic.TriggerError.Errorf("the schema %s of %s %w: %s", id, r.name, errUnusable, err.Error()).WithField(r.field).
			WithFix("restore any schema that it refers to; to read the records undecoded, use a resource without schema_registry")
	}
	r.schemas[id] = compiled
	return compiled, nil
}

// addSources adds a schema after those that it refers to.
func (r *Registry) addSources(ctx context.Context, name string, s sr.Schema, sources *[]source, added map[string]bool) error {
	for _, reference := range s.References {
		if added[reference.Name] {
			continue
		}
		added[reference.Name] = true
		found, err := r.fetch(ctx, reference.Subject, reference.Version)
		if err != nil {
			return fmt.Errorf("its reference %s: %w", reference.Name, err)
		}
		if err := r.addSources(ctx, reference.Name, found[0].Schema, sources, added); err != nil {
			return err
		}
	}
	*sources = append(*sources, source{name, s.Schema})
	return nil
}

// fetch gives some versions of a subject, even if they are soft-deleted.
func (r *Registry) fetch(ctx context.Context, subject string, versions ...int) ([]sr.SubjectSchema, error) {
	found := make([]sr.SubjectSchema, len(versions))
	requests, ctx := errgroup.WithContext(sr.WithParams(ctx, sr.ShowDeleted))
	requests.SetLimit(parallelRequests)
	for i, version := range versions {
		var known bool
		if found[i], known = r.versions[sr.SubjectVersion{Subject: subject, Version: version}]; !known {
			requests.Go(func() (err error) {
				found[i], err = r.client.SchemaByVersion(ctx, subject, version)
				return err
			})
		}
	}
	if err := requests.Wait(); err != nil {
		return nil, err
	}
	for i, version := range versions {
		r.versions[sr.SubjectVersion{Subject: subject, Version: version}] = found[i]
	}
	return found, nil
}

// versionsOf gives a subject's versions, the latest first.
func (r *Registry) versionsOf(ctx context.Context, subject string) ([]int, error) {
	versions, err := r.client.SubjectVersions(ctx, subject)
	if err != nil && statusOf(err) != http.StatusNotFound {
		return nil, r.explain(err)
	}
	slices.SortFunc(versions, func(a, b int) int { return b - a })
	return versions[:min(len(versions), maxVersions)], nil
}

// Type gives the type of the topics' latest schemas, with the fields that only earlier versions have, and is never nil. messages are the
// Protobuf messages that the records are, if that is known. Otherwise it may have to be guessed.
func (r *Registry) Type(ctx context.Context, topics, messages []string) (_ *triggers.ValueType, guessed bool, _ error) {
	latest, earlier := named(triggers.NullType), named(triggers.NullType)
	for _, topic := range topics {
		versions, err := r.versionsOf(ctx, topic+"-value")
		if err != nil {
			return named(triggers.NullType), true, err
		}
		found, err := r.fetch(ctx, topic+"-value", versions...)
		if err != nil && !isHidden(err) {
			return named(triggers.NullType), true, r.explain(err)
		}
		// Such a topic's records may have schemas under any other subject.
		guessed = guessed || len(found) == 0
		for i, version := range found {
			compiled, err := r.compile(ctx, schemaID{number: version.ID}, version.Schema)
			if errors.Is(err, errUnusable) {
				guessed = true
				continue
			} else if err != nil {
				return named(triggers.NullType), true, err
			}
			valueType, unsure := compiled.typeOf(messages)
			if guessed = guessed || unsure; i == 0 {
				latest = latest.Widened(valueType)
			} else {
				earlier = earlier.Filled(valueType)
			}
		}
	}
	return latest.Filled(earlier), guessed, nil
}

// isFor reports whether a schema is registered for a topic's keys or values: under that subject, or under one that is named for a record.
func (r *Registry) isFor(ctx context.Context, id schemaID, subject string) (bool, error) {
	if id.guid != "" {
		return true, nil
	}
	versions, err := r.client.SchemaVersionsByID(sr.WithParams(ctx, sr.ShowDeleted), id.number)
	if err != nil && !isHidden(err) {
		return false, r.explain(err)
	}
	return slices.ContainsFunc(versions, func(v sr.SubjectVersion) bool {
		return v.Subject == subject || strings.HasSuffix(v.Subject, ":"+subject) || !strings.HasSuffix(v.Subject, "-key") && !strings.HasSuffix(v.Subject, "-value")
	}), nil
}
