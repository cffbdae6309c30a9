package workspace

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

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
	Warehouse   string            `json:"warehouse"`
	Profile     string            `json:"profile,omitempty"`
	Target      string            `json:"target"`
	Schema      string            `json:"schema"`
	Threads     int               `json:"threads"`
	Select      []string          `json:"select,omitempty"`
	Exclude     []string          `json:"exclude,omitempty"`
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

// DBTProjects lists the projects among a workspace's files. Parse reports their faults.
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
		p.Problems = append(p.Problems, duplicate(file, first.File, path))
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
	d, ok := p.open(descriptor, path)
	if !ok {
		return
	}
	listed := func(key string) []string {
		return slices.DeleteFunc(d.lines(key), func(text string) bool { return text == "" })
	}
	profile, env := d.section("profile"), d.section("env")
	project.Warehouse, project.Target, project.Schema = profile.text("warehouse"), cmp.Or(profile.text("target"), project.Target), cmp.Or(profile.text("schema"), project.Schema)
	project.Select, project.Exclude, project.Vars = listed("select"), listed("exclude"), d.arguments("vars")
	project.Threads, project.FullRefresh = cmp.Or(d.count("threads"), project.Threads), d.boolean("full_refresh", false)
	project.Env = map[string]string{}
	for name := range env.fields {
		project.Env[name] = env.text(name)
	}
	known := []string{"profile", "select", "exclude", "vars", "env", "threads", "full_refresh"}
	for key := range d.fields {
		if !slices.Contains(known, key) {
			d.warn(key, "Millrace ignores "+key, "the keys that count are "+strings.Join(known, ", "))
		}
	}
}
