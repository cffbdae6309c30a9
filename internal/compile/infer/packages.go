package infer

import (
	"regexp"
	"slices"
	"strings"
)

// standardModules are those of recent Pythons, removed ones included: a package that has taken
// such a name is not what the author meant.
var standardModules = strings.Fields(`
	abc aifc annotationlib antigravity argparse array ast asynchat asyncio asyncore atexit audioop base64 bdb binascii
	bisect builtins bz2 cProfile calendar cgi cgitb chunk cmath cmd code codecs codeop collections colorsys compileall
	compression concurrent configparser contextlib contextvars copy copyreg crypt csv ctypes curses dataclasses
	datetime dbm decimal difflib dis distutils doctest email encodings ensurepip enum errno faulthandler fcntl filecmp
	fileinput fnmatch fractions ftplib functools gc genericpath getopt getpass gettext glob graphlib grp gzip hashlib
	heapq hmac html http idlelib imaplib imghdr imp importlib inspect io ipaddress itertools json keyword lib2to3
	linecache locale logging lzma mailbox mailcap marshal math mimetypes mmap modulefinder msilib msvcrt
	multiprocessing netrc nis nntplib nt ntpath nturl2path numbers opcode operator optparse os ossaudiodev pathlib pdb
	pickle pickletools pipes pkgutil platform plistlib poplib posix posixpath pprint profile pstats pty pwd py_compile
	pyclbr pydoc pydoc_data pyexpat queue quopri random re readline reprlib resource rlcompleter runpy sched secrets
	select selectors shelve shlex shutil signal site smtpd smtplib sndhdr socket socketserver spwd sqlite3 sre_compile
	sre_constants sre_parse ssl stat statistics string stringprep struct subprocess sunau symtable sys sysconfig syslog
	tabnanny tarfile telnetlib tempfile termios textwrap this threading time timeit tkinter token tokenize tomllib
	trace traceback tracemalloc tty turtle turtledemo types typing unicodedata unittest urllib uu uuid venv warnings
	wave weakref webbrowser winreg winsound wsgiref xdrlib xml xmlrpc zipapp zipfile zipimport zlib zoneinfo`)

// pypiNames lists the modules whose package has another name.
var pypiNames = map[string]string{
	"attr": "attrs", "bs4": "beautifulsoup4", "bson": "pymongo", "Crypto": "pycryptodome", "cv2": "opencv-python",
	"dateutil": "python-dateutil", "dns": "dnspython", "docx": "python-docx", "dotenv": "python-dotenv",
	"fitz": "pymupdf", "git": "GitPython", "github": "PyGithub", "gitlab": "python-gitlab", "grpc": "grpcio",
	"jose": "python-jose", "jwt": "PyJWT", "kafka": "kafka-python", "ldap": "python-ldap", "magic": "python-magic",
	"MySQLdb": "mysqlclient", "mysql": "mysql-connector-python", "nacl": "PyNaCl", "nats": "nats-py",
	"OpenSSL": "pyOpenSSL", "paho": "paho-mqtt", "PIL": "Pillow", "pkg_resources": "setuptools",
	"pptx": "python-pptx", "psycopg": "psycopg[binary]", "psycopg2": "psycopg2-binary", "serial": "pyserial",
	"shopify": "ShopifyAPI", "skimage": "scikit-image", "sklearn": "scikit-learn", "slugify": "python-slugify",
	"snowflake": "snowflake-connector-python", "telegram": "python-telegram-bot", "websocket": "websocket-client",
	"yaml": "pyyaml", "zmq": "pyzmq",

	"googleapiclient": "google-api-python-client", "google.api_core": "google-api-core", "google.auth": "google-auth",
	"google.genai": "google-genai", "google.generativeai": "google-generativeai", "google.oauth2": "google-auth",
	"google.protobuf": "protobuf", "ruamel.yaml": "ruamel.yaml",
}

// namespaces are shared by many packages, each named after this many parts of its module.
var namespaces = map[string]int{
	"google": 2, "google.cloud": 3, "ruamel": 2,
	"azure": 2, "azure.ai": 3, "azure.data": 3, "azure.keyvault": 3, "azure.mgmt": 3, "azure.monitor": 3, "azure.storage": 3,
}

var apiVersion = regexp.MustCompile(`_v\d\w*$`)

// PyPIPackages returns the requirements that provide a Python import of something outside the workspace.
// The standard library needs none.
func PyPIPackages(imported Import) []string {
	if imported.Pin != "" {
		return []string{imported.Pin}
	}
	top, _, _ := strings.Cut(imported.Module, ".")
	if top == "" || strings.HasPrefix(top, "_") || slices.Contains(standardModules, top) {
		return nil
	}
	if namespaces[imported.Module] == 0 {
		return []string{pypiName(imported.Module)}
	}
	var packages []string
	for _, name := range imported.Names {
		packages = append(packages, pypiName(imported.Module+"."+name))
	}
	return packages
}

func pypiName(module string) string {
	parts := strings.Split(module, ".")
	length := 1
	for length < len(parts) && namespaces[strings.Join(parts[:length], ".")] > length {
		length++
	}
	if name, ok := pypiNames[strings.Join(parts[:length], ".")]; ok {
		return name
	}
	if length == 1 {
		return parts[0]
	}
	return strings.ReplaceAll(apiVersion.ReplaceAllString(strings.Join(parts[:length], "-"), ""), "_", "-")
}

// Requirements is what the comments of a Python script say about its environment.
type Requirements struct {
	// Complete is set by `# requirements:`, which replaces what imports would give.
	Complete   bool
	Specifiers []string
	// Files are the names of shared lists in dependencies/, and FilesLine is where they are named.
	Files     []string
	FilesLine int
	// Python is the interpreter's version or a specifier for it, or empty.
	Python string
}

var (
	requirementsMarker = regexp.MustCompile(`^#\s*(extra[_-])?requirements:\s*(.*)$`)
	requirementLine    = regexp.MustCompile(`^#\s*([A-Za-z0-9][\w.\[\],-]*(?:[<>=!~@;+]\S*)?)$`)
	pythonVersion      = regexp.MustCompile(`^#\s*py(?:3(\d{1,2})|:\s*(\S+))$`)
)

// PythonRequirements reads the requirement comments of a script, or the version comment of a lock.
func PythonRequirements(source string) Requirements {
	var found Requirements
	listing := false
	for i, line := range strings.Split(source, "\n") {
		if line = strings.TrimRight(line, " \t\r"); !strings.HasPrefix(line, "#") {
			listing = false
		} else if version := pythonVersion.FindStringSubmatch(line); version != nil {
			if found.Python = version[2]; version[1] != "" {
				found.Python = "3." + version[1]
			}
		} else if marker := requirementsMarker.FindStringSubmatch(line); marker != nil {
			listing, found.Complete = true, found.Complete || marker[1] == ""
			if names := strings.Fields(strings.ReplaceAll(marker[2], ",", " ")); len(names) > 0 {
				found.Files, found.FilesLine = append(found.Files, names...), i+1
			}
		} else if entry := requirementLine.FindStringSubmatch(line); listing && entry != nil && entry[1] != "pipeline" {
			found.Specifiers = append(found.Specifiers, entry[1])
		} else {
			listing = false
		}
	}
	return found
}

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
