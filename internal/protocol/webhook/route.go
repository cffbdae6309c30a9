package webhook

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/triggers"
)

// ResourceField is the key of a trigger file that names what to authenticate with.
const ResourceField = "authentication_resource_path"

// The ways in which a trigger answers.
const (
	Async    = "async"
	Sync     = "sync"
	Streamed = "sync_sse"
)

// The methods of authentication that need no resource.
const (
	None         = "none"
	ByToken      = "windmill"
	CustomScript = "custom_script"
)

// Route is an .http_trigger.yaml file.
type Route struct {
	Path           string        `json:"route_path"`
	Method         string        `json:"http_method"`
	RequestType    string        `json:"request_type"`
	Authentication string        `json:"authentication_method"`
	Resource       string        `json:"authentication_resource_path"`
	Workspaced     bool          `json:"workspaced_route"`
	Wrap           bool          `json:"wrap_body"`
	Raw            bool          `json:"raw_string"`
	AllowedOrigins triggers.List `json:"allowed_origins"`
}

var segmentText = regexp.MustCompile(`^[:*]?[^:*?#\s]+$`)

// Parse reads a trigger file.
func Parse(file triggers.Spec) (Route, error) {
	var f struct {
		Route
		// Older files have these in the place of request_type and authentication_method.
		IsAsync      *bool `json:"is_async"`
		RequiresAuth *bool `json:"requires_auth"`
		IsStatic     bool  `json:"is_static_website"`
		StaticAsset  any   `json:"static_asset_config"`
	}
	if err := triggers.DecodeFile(file, &f); err != nil {
		return f.Route, err
	}
	if f.IsAsync != nil {
		f.RequestType = cmp.Or(f.RequestType, map[bool]string{true: Async, false: Sync}[*f.IsAsync])
	}
	if f.RequiresAuth != nil {
		f.Authentication = cmp.Or(f.Authentication, map[bool]string{true: ByToken, false: None}[*f.RequiresAuth])
	}
	f.Path, f.Method, f.RequestType = strings.Trim(f.Path, "/"), strings.ToLower(f.Method), cmp.Or(f.RequestType, Sync)

	var problems triggers.Problems
	problems.Require("route_path", "orders/:id", f.Path)
	segments := strings.Split(f.Path, "/")
	for i, segment := range segments {
		if f.Path != "" && (!segmentText.MatchString(segment) || strings.Trim(segment, ".") == "" || segment[0] == '*' && i < len(segments)-1) {
			problems.Add("route_path", fmt.Sprintf("%q cannot be part of a route", segment), "write plain names, :name for one segment, or *name for all the rest")
		}
	}
	problems.OneOf("http_method", f.Method, "get", "post", "put", "patch", "delete")
	problems.OneOf("request_type", f.RequestType, Sync, Async, Streamed)
	problems.OneOf("authentication_method", f.Authentication, None, ByToken, apiKey, basic, CustomScript, signature)
	if f.NeedsGuard() {
		problems.Require(ResourceField, "f/shop/hook_secret", f.Resource)
	}
	if f.IsStatic || f.StaticAsset != nil {
		problems.Add("is_static_website", "Millrace serves no static files", "remove this trigger, or have a script return the page")
	}
	return f.Route, problems.Err()
}

// Shape is equal for two routes that would take the same requests.
func (r Route) Shape() string {
	segments := strings.Split(r.Path, "/")
	for i, segment := range segments {
		if strings.HasPrefix(segment, ":") || strings.HasPrefix(segment, "*") {
			segments[i] = segment[:1]
		}
	}
	if r.Workspaced {
		segments = slices.Insert(segments, 0, "<workspace>")
	}
	return fmt.Sprintf("the route %s %s", strings.ToUpper(r.Method), strings.Join(segments, "/"))
}

// Match fits the escaped path that follows /api/r/ to the route. Of several matches, the one with the lowest rank is the closest.
func (r Route) Match(workspace, escaped string) (m Match, rank string, ok bool) {
	pattern, given := strings.Split(r.Path, "/"), strings.Split(strings.TrimSuffix(escaped, "/"), "/")
	if r.Workspaced {
		pattern = slices.Insert(pattern, 0, workspace)
	}
	for i := range given {
		given[i], _ = url.PathUnescape(given[i]) // The server has refused a bad escape.
	}
	m = Match{Route: r.Path, Path: strings.Join(given, "/"), Method: r.Method, Params: map[string]string{}}
	for i, segment := range pattern {
		switch {
		case i == len(given) || given[i] == "":
			return m, "", false
		case segment[0] == '*':
			m.Params[segment[1:]] = strings.Join(given[i:], "/")
			return m, rank + "2", true
		case segment[0] == ':':
			m.Params[segment[1:]], rank = given[i], rank+"1"
		case segment == given[i]:
			rank += "0"
		default:
			return m, "", false
		}
	}
	return m, rank, len(given) == len(pattern)
}

// AllowsOrigin reports whether the file names a page's origin.
func (r Route) AllowsOrigin(origin string) bool {
	return slices.ContainsFunc(r.AllowedOrigins, func(allowed string) bool {
		return allowed == "*" || strings.EqualFold(strings.TrimSuffix(allowed, "/"), origin)
	})
}
