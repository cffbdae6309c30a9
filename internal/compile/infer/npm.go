package infer

import (
	"regexp"
	"slices"
	"strings"
)

// runtimeModules come with Bun, and may be imported without the node: prefix.
var runtimeModules = strings.Fields(`
	assert async_hooks buffer bun child_process cluster console constants crypto dgram diagnostics_channel dns domain
	events fs http http2 https inspector module net os path perf_hooks process punycode querystring readline repl
	stream string_decoder sys timers tls trace_events tty url util v8 vm wasi worker_threads zlib`)

var npmImport = regexp.MustCompile(`^(?:npm:)?((?:@[\w.-]+/)?\w[\w.-]*)(?:@([^/]+))?(?:/.*)?$`)

// NPMPackage returns the package that provides a TypeScript import, and its version if the import gives one.
// Files, URLs and the runtime's own modules need no package.
func NPMPackage(module string) (name, version string, ok bool) {
	parts := npmImport.FindStringSubmatch(module)
	if parts == nil || slices.Contains(runtimeModules, parts[1]) && parts[2] == "" && !strings.HasPrefix(module, "npm:") {
		return "", "", false
	}
	return parts[1], parts[2], true
}
