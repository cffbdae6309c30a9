package instance

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Linux distributions and macOS keep their certificate authorities in these.
var (
	systemAuthorityFiles = []string{"/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"}
	systemAuthorityDirs  = []string{"/etc/ssl/certs", "/etc/pki/tls/certs"}
)

// NetworkVariables gives an engine this process's proxies and certificate authorities.
func NetworkVariables() (env []string) {
	// Go and curl both read the lower-case names.
	for _, name := range []string{"http_proxy", "https_proxy", "all_proxy"} {
		if value := cmp.Or(os.Getenv(strings.ToUpper(name)), os.Getenv(name)); value != "" {
			env = append(env, name+"="+value)
		}
	}
	// A run's token must never travel through a proxy.
	direct := cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy"))
	if direct != "*" {
		direct = strings.TrimPrefix(direct+",127.0.0.1,localhost", ",")
	}
	env = append(env, "no_proxy="+direct)

	for _, name := range []string{"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE"} {
		paths := filepath.SplitList(os.Getenv(name))
		for i, path := range paths {
			// An engine has another working folder.
			if absolute, err := filepath.Abs(path); err == nil {
				paths[i] = absolute
			}
		}
		if len(paths) > 0 {
			env = append(env, name+"="+strings.Join(paths, string(filepath.ListSeparator)))
		}
	}
	return env
}

// CABundle gives a file in an engine's folder that holds the system's certificate authorities
// and those that the variables name. The curl and the libpq in DuckDB each take only one file.
func CABundle(dir string) (string, error) {
	path := filepath.Join(dir, "authorities.pem")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	files := append([]string{os.Getenv("SSL_CERT_FILE"), os.Getenv("CURL_CA_BUNDLE")}, systemAuthorityFiles...)
	for _, folder := range append(filepath.SplitList(os.Getenv("SSL_CERT_DIR")), systemAuthorityDirs...) {
		entries, _ := os.ReadDir(folder) // As in Go and OpenSSL, what cannot be read is skipped.
		for _, entry := range entries {
			files = append(files, filepath.Join(folder, entry.Name()))
		}
	}
	slices.Sort(files)
	var bundle bytes.Buffer
	seen := map[string]bool{}
	for _, file := range slices.Compact(files) {
		text, _ := os.ReadFile(file)
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				seen[string(block.Bytes)] = true
				bundle.Write(pem.EncodeToMemory(block))
			}
		}
	}
	return path, os.WriteFile(path, bundle.Bytes(), 0o600)
}
