package httpapi

import (
	"bytes"
	"cmp"
	"encoding"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

var update = flag.Bool("update", false, "write docs/openapi.yaml")

type object = map[string]any

func TestTheOpenAPIDocumentHasEveryRouteAsItIs(t *testing.T) {
	const file = "../../docs/openapi.yaml"
	s, needs := &Server{}, map[string]string{}
	for scope, endpoints := range s.endpoints() {
		for pattern := range endpoints {
			needs[pattern] = fmt.Sprintf("Needs the scope %s.", scope)
		}
	}
	for pattern := range s.webhookRoutes() {
		needs[pattern] = "Needs the scope run, or one for this script alone."
	}
	if served, listed := slices.Sorted(maps.Keys(needs)), slices.Sorted(maps.Keys(described)); !slices.Equal(served, listed) {
		t.Fatalf("the routes are\n%q\nand those described are\n%q", served, listed)
	}
	text := bytes.NewBufferString("# Written by: go test ./internal/httpapi -run OpenAPI -update\n")
	encoder := yaml.NewEncoder(text)
	encoder.SetIndent(2)
	testenv.Check(t, encoder.Encode(describeAPI(t, needs)))
	if *update {
		testenv.Check(t, os.WriteFile(file, text.Bytes(), 0o644))
	}
	if committed, _ := os.ReadFile(file); !bytes.Equal(committed, text.Bytes()) {
		t.Error("docs/openapi.yaml is out of date: run this test with -update")
	}
}

func describeAPI(t *testing.T, needs map[string]string) any {
	d := description{t: t, paths: map[string]object{}, schemas: object{}}
	for pattern, o := range described {
		d.add(strings.Replace(pattern, " ", " /api/w/{workspace}", 1), o)["description"] = needs[pattern]
	}
	for pattern, o := range outerOperations {
		if added := d.add(pattern, o); !strings.Contains(pattern, "/api/") {
			added["security"] = []object{}
		}
	}
	declared := object{}
	for _, p := range d.parameters {
		declared[p["in"].(string)+"."+p["name"].(string)] = p
	}
	return struct{ OpenAPI, Info, Security, Paths, Components any }{
		"3.0.3", object{"title": "Millrace", "version": "1", "description": "api.md introduces these routes."}, []object{{"token": []string{}}}, d.paths,
		object{
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
			"responses":       object{"Refusal": object{"description": "The cause, and the fix where one is known.", "content": d.content(api.Refusal{})}},
			"parameters":      declared, "schemas": d.schemas,
		},
	}
}

type description struct {
	t          *testing.T
	paths      map[string]object
	schemas    object
	parameters []object
}

var wildcard = regexp.MustCompile(`\{(\w+)\}`)

func (d *description) add(pattern string, o operation) object {
	method, path, _ := strings.Cut(strings.ReplaceAll(pattern, "...", ""), " ")
	var references []object
	declare := func(in, name string) {
		if parameters[name] == "" {
			d.t.Errorf("%s: the parameter %s has no description", pattern, name)
		}
		d.parameters = append(d.parameters, object{"name": name, "in": in, "required": in == "path", "description": parameters[name], "schema": object{"type": "string"}})
		references = append(references, object{"$ref": "#/components/parameters/" + in + "." + name})
	}
	for _, match := range wildcard.FindAllStringSubmatch(path, -1) {
		declare("path", match[1])
	}
	for _, name := range strings.Fields(o.query) {
		declare("query", name)
	}
	added := object{"summary": o.summary, "parameters": references, "responses": object{
		"2XX": object{"description": "Done.", "content": d.content(o.gives)}, "default": object{"$ref": "#/components/responses/Refusal"},
	}}
	if o.takes != nil {
		added["requestBody"] = object{"content": d.content(o.takes)}
	}
	if d.paths[path] == nil {
		d.paths[path] = object{}
	}
	d.paths[path][strings.ToLower(method)] = added
	return added
}

func (d *description) content(body any) object {
	if media, ok := body.(string); ok {
		return object{media: object{}}
	}
	return object{"application/json": object{"schema": d.schema(reflect.TypeOf(body))}}
}

// schema follows the rules of encoding/json.
func (d *description) schema(t reflect.Type) object {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[anything](), kind == reflect.Interface:
		return object{"nullable": true}
	case kind == reflect.Pointer:
		return object{"nullable": true, "allOf": []object{d.schema(t.Elem())}}
	case t == reflect.TypeFor[time.Time]():
		return object{"type": "string", "format": "date-time"}
	case t == reflect.TypeFor[[]byte]():
		return object{"type": "string", "format": "byte"}
	case kind == reflect.String, t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return object{"type": "string"}
	case kind == reflect.Bool:
		return object{"type": "boolean"}
	case kind == reflect.Float64:
		return object{"type": "number"}
	case kind == reflect.Slice, kind == reflect.Array:
		return object{"type": "array", "nullable": true, "items": d.schema(t.Elem())}
	case kind == reflect.Map:
		return object{"type": "object", "nullable": true, "additionalProperties": d.schema(t.Elem())}
	case kind == reflect.Struct && (t.Name() == "" || t.NumField() == 0):
		return object{"type": "object", "properties": d.properties(t)}
	case kind == reflect.Struct:
		name := strings.TrimPrefix(t.String(), "api.")
		if d.schemas[name] == nil {
			d.schemas[name] = object{} // It may hold itself.
			d.schemas[name] = object{"type": "object", "properties": d.properties(t)}
		}
		return object{"$ref": "#/components/schemas/" + name}
	}
	return object{"type": "integer"}
}

func (d *description) properties(t reflect.Type) object {
	found := object{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if inner := field.Type; field.Anonymous && name == "" {
			if inner.Kind() == reflect.Pointer {
				inner = inner.Elem()
			}
			promoted := d.properties(inner)
			maps.Copy(promoted, found)
			found = promoted
		} else if field.IsExported() && name != "-" {
			found[cmp.Or(name, field.Name)] = d.schema(field.Type)
		}
	}
	return found
}
