package workspace

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/internal/config/yamltext"
	"github.com/millrace/millrace/pkg/jobs"
)

// DBTDescriptor is the optional file in which a project says how it is run. Its first comments are the node's annotations.
const DBTDescriptor = "wm_dbt.yaml"

var (
	dbtProjectFile = regexp.MustCompile(`^(.+?)__dbt/dbt_project\.yml$`)
	// dbtOutput is what dbt writes when someone runs it in the project's folder.
	dbtOutput = regexp.MustCompile(`__dbt/(target|logs)$`)
)

// DBTProject is a <name>__dbt/ folder.
type DBTProject struct {
	Folder string `json:"folder"`
	// Warehouse is empty if the descriptor names none. Profile is the name in dbt_project.yml.
	Warehouse string   `json:"warehouse"`
	Profile   string   `json:"profile,omitempty"`
	Target    string   `json:"target"`
	Schema    string   `json:"schema"`
	Threads   int      `json:"threads"`
	Select    []string `json:"select,omitempty"`
	Exclude   []string `json:"exclude,omitempty"`
	Selector  string   `json:"selector,omitempty"`
	// Tests is after_all or none. Empty means that each follows its model.
	Tests       string            `json:"test_behavior,omitempty"`
	Vars        jobs.Args         `json:"vars,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	FullRefresh bool              `json:"full_refresh,omitempty"`
}

// DBTGraph is what a project's manifest says. A relation is a schema and a name.
type DBTGraph struct {
	Sources [][2]string   `json:"sources"`
	Models  [][2]string   `json:"models"`
	Failure *jobs.Failure `json:"failure,omitempty"`
}

// GraphFile is where the project's DBTGraph travels among the files. No file on disk is read under such a name.
func (p *DBTProject) GraphFile() string { return p.Folder + "/.graph.json" }

// Files lists the project's own files, in order.
func (p *DBTProject) Files(all map[string][]byte) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(file string) bool {
		return !strings.HasPrefix(file, p.Folder+"/") || file == p.GraphFile()
	})
}

// DBTProjects lists the projects among a workspace's files. Parse reports their errors.
func DBTProjects(files map[string][]byte) (projects []*DBTProject) {
	p := &parser{files: files, Items: Items{Scripts: map[string]*Script{}}}
	p.addDBTProjects()
	for _, path := range slices.Sorted(maps.Keys(p.Scripts)) {
		projects = append(projects, p.Scripts[path].DBT)
	}
	return projects
}

func (p *parser) addDBTProjects() {
	for file := range p.files {
		if !strings.HasSuffix(file, "/dbt_project.yml") || !inItemFolder(file) {
			continue
		}
		if parts := dbtProjectFile.FindStringSubmatch(file); parts != nil {
			p.addDBTProject(parts[1], file)
		}
	}
}

func (p *parser) addDBTProject(path, file string) {
	if first := p.Scripts[path]; first != nil {
		p.reportDuplicate(file, first.File, path)
		return
	}
	project := &DBTProject{Folder: path + "__dbt", Target: "millrace", Schema: "public", Threads: 4}
	script := &Script{Path: path, File: file, Language: "dbt", DBT: project}
	p.Scripts[path] = script
	if d, ok := p.open(file, path); ok {
		project.Profile = d.text("profile")
	}
	descriptor := project.Folder + "/" + DBTDescriptor
	if _, exists := p.files[descriptor]; !exists {
		return
	}
	script.File = descriptor
	if d, ok := p.open(descriptor, path); ok {
		project.describe(d)
	}
}

func (p *DBTProject) describe(d *document) {
	profile, env, vars := d.section("profile"), d.section("env"), d.section("vars")
	p.Warehouse, p.Target, p.Schema = profile.text("warehouse"), cmp.Or(profile.text("target"), p.Target), cmp.Or(profile.text("schema"), p.Schema)
	for key, value := range map[string]string{"warehouse": p.Warehouse, "target": p.Target, "schema": p.Schema} {
		if DBTPlaceholder.MatchString(value) {
			profile.fail(key, "profile."+key+" cannot come from an argument, since the graph names the project's relations", "write it out")
		}
		profile.checkPlaceholders(key, true)
	}
	p.Select, p.Exclude, p.Selector = d.selectors("select"), d.selectors("exclude"), d.text("selector")
	for _, key := range []string{"select", "exclude", "selector"} {
		d.checkPlaceholders(key, false)
	}
	if p.Selector != "" && len(p.Select)+len(p.Exclude) > 0 {
		d.fail("selector", "dbt ignores select and exclude beside a selector", "remove them, or remove selector")
	}
	switch tests := d.text("test_behavior"); tests {
	case "", "build":
	case "after_all", "none":
		p.Tests = tests
	default:
		d.fail("test_behavior", fmt.Sprintf("test_behavior is %q", tests), "write build, after_all or none")
	}
	p.Vars, p.Threads, p.FullRefresh = d.arguments("vars"), cmp.Or(d.count("threads"), p.Threads), d.boolean("full_refresh", false)
	for name := range vars.fields {
		vars.checkPlaceholders(name, true)
	}
	p.Env = map[string]string{}
	for name := range env.fields {
		p.Env[name] = env.text(name)
		env.checkPlaceholders(name, false)
	}
	if engine := d.text("engine"); engine != "" && engine != "dbt-core-1x" {
		d.warn("engine", "Millrace ignores engine, and runs dbt-core 1.x", "remove it, or write dbt-core-1x")
	}
	d.warnUnknown("", "profile", "select", "exclude", "selector", "test_behavior", "vars", "env", "threads", "full_refresh", "engine")
	profile.warnUnknown("profile.", "warehouse", "target", "schema")
}

// selectors reads one of dbt's selectors, or a list of them.
func (d *document) selectors(key string) []string {
	node := d.fields[key].value
	if node == nil || node.Kind != yaml.SequenceNode {
		return slices.DeleteFunc(d.lines(key), func(text string) bool { return text == "" })
	}
	var listed []string
	for _, item := range node.Content {
		if item = yamltext.Resolve(item); item.Kind != yaml.ScalarNode {
			d.fail(key, "each entry of "+key+" must be a single value", `put quotes around it, as in "tag:nightly"`)
		} else if item.Value != "" {
			listed = append(listed, item.Value)
		}
	}
	return listed
}

func (d *document) warnUnknown(section string, known ...string) {
	for _, key := range slices.Sorted(maps.Keys(d.fields)) {
		if !slices.Contains(known, key) {
			d.warn(key, "Millrace ignores "+section+key, "the keys that count are "+strings.Join(known, ", "))
		}
	}
}
