package filters

import (
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// Role is how a query uses a key or a glob. Of several, the greatest counts.
type Role int

// The roles.
const (
	// Untraced is read in a way that cannot be followed, as through a macro, or not at all.
	Untraced Role = iota
	// LookedUp adds no row of its own: it is the optional side of a join, in a subquery, or after EXCEPT or INTERSECT.
	LookedUp
	// Joined is a later side of an inner join.
	Joined
	// FullyJoined is a later side of a full join.
	FullyJoined
	// Leads is the first source of the query, or of a branch of its union.
	Leads
)

// Supply is what a key or a glob has for one run of a loader.
type Supply int

// The supplies. The zero value is that of an object which is no input, and is always read.
const (
	// New has objects to load.
	New Supply = iota + 1
	// Spent has none, so it is read only where it is joined or looked up.
	Spent
	// Empty has none that may be joined either.
	Empty
)

// Sources is how the files that a script reads make its result.
type Sources struct {
	parser *parser
	tokens sqltext.Tokens
	result []*selection
}

// FindSources analyses a managed script.
func FindSources(source string) Sources {
	statements, _ := sqltext.Split(source) // A script with errors does not run.
	s, temporary := Sources{parser: newParser(resolve.Scope{}, statements)}, named{}
	for _, statement := range statements {
		tokens := statement.Tokens
		macro, _, isMacro := statement.Macro()
		switch table, next := s.parser.names.Created(statement); {
		case isMacro:
			s.parser.noteDerived(macro, tokens, nil)
		case tokens.At(0).Is("SET") && tokens.Has("VARIABLE"):
			s.parser.noteDerived("getvariable", tokens, nil)
		case table.Local != "" && tokens.At(next).Is("AS"):
			temporary[strings.ToLower(tokens[next-1].Value())] = s.parser.query(tokens[next+1:], temporary)
		case statement.IsQuery():
			s.result = s.parser.query(tokens, temporary)
		}
		s.parser.names.Follow(statement)
		s.tokens = append(s.tokens, tokens...)
	}
	return s
}

// noteFiles remembers the s3:// URIs of a source that is no subquery.
func (p *parser) noteFiles(o *origin, tokens sqltext.Tokens) {
	for i, token := range tokens {
		if (token.Kind == sqltext.String || token.Kind == sqltext.QuotedName) && strings.HasPrefix(token.Value(), "s3://") {
			// A list counts only if it has nothing but whole URIs.
			o.listed = (len(o.files) == 0 && tokens.At(i-1).Is("[") || o.listed && tokens.At(i-2) == o.files[len(o.files)-1]) && tokens.At(i+1).Is(",", "]")
			o.files = append(o.files, token)
			p.tables[resolve.ObjectOf(token.Value())] = append(p.tables[resolve.ObjectOf(token.Value())], o)
		}
	}
}

// role is that of a source within its SELECT.
func (o *origin) role() Role {
	// A query of one row only names some values.
	others := slices.DeleteFunc(slices.Clone(o.in.origins), func(other *origin) bool { return boundsOf(other.query) != nil })
	first := slices.IndexFunc(others, func(other *origin) bool { return !other.optional })
	switch at := slices.Index(others, o); {
	case o.in.subtracted, at < 0, first >= 0 && o.optional:
		return LookedUp
	case at == max(first, 0):
		return Leads
	case first < 0:
		return FullyJoined
	}
	return Joined
}

// walker visits each source under some SELECTs once for each role that it has.
type walker struct {
	visit func(*origin, Role)
	// skipped are SELECTs that give no rows.
	skipped map[*selection]bool
	seen    map[*origin]Role
}

func (w walker) walk(query []*selection, role Role) {
	if w.seen == nil {
		w.seen = map[*origin]Role{}
	}
	for _, s := range query {
		for _, o := range s.origins {
			if own := min(role, o.role()); !w.skipped[s] && own > w.seen[o] {
				w.seen[o] = own
				w.visit(o, own)
				w.walk(o.query, own)
			}
		}
	}
}

// Roles gives the role of each key and glob.
func (s Sources) Roles() map[assets.Asset]Role { return s.rolesWithout(nil, nil) }

func (s Sources) rolesWithout(branches map[*selection]bool, members map[sqltext.Token]bool) map[assets.Asset]Role {
	roles := map[assets.Asset]Role{}
	w := walker{skipped: branches, visit: func(o *origin, role Role) {
		for _, file := range o.files {
			if !members[file] {
				roles[resolve.ObjectOf(file.Value())] = max(roles[resolve.ObjectOf(file.Value())], role)
			}
		}
	}}
	w.walk(s.result, Leads)
	w.walk(s.parser.subqueries, LookedUp)
	return roles
}

// Branch is one branch of a query's union, or all of a query that has none.
type Branch struct {
	Line int
	// First are the files that its FROM begins with. There are none if a table does, or it has no FROM.
	First []assets.Asset
	// Later holds the role of each other key and glob.
	Later map[assets.Asset]Role
	// JoinsOthers says that it has an inner or a full join to something other than a file.
	JoinsOthers bool
}

// maxBranches bounds the work on named queries that each read the one before twice.
const maxBranches = 10_000

// Branches lists those that can give rows.
func (s Sources) Branches() (branches []Branch) {
	var descend func(query []*selection, outer Branch)
	descend = func(query []*selection, outer Branch) {
		for _, own := range query {
			if own.subtracted || own.givesNoRows() || len(branches) == maxBranches {
				continue
			}
			b, first := Branch{Line: own.tokens.At(0).Line, Later: maps.Clone(outer.Later), JoinsOthers: outer.JoinsOthers}, &origin{}
			note := func(o *origin, role Role) {
				for _, file := range o.files {
					b.Later[resolve.ObjectOf(file.Value())] = max(b.Later[resolve.ObjectOf(file.Value())], role)
				}
			}
			for _, o := range own.origins {
				if role := o.role(); role == Leads {
					first = o
				} else {
					note(o, role)
					b.JoinsOthers = b.JoinsOthers || role >= Joined && len(o.files) == 0
					walker{visit: note}.walk(o.query, role)
				}
			}
			for _, file := range first.files {
				b.First = append(b.First, resolve.ObjectOf(file.Value()))
			}
			if descend(first.query, b); len(first.query) == 0 {
				branches = append(branches, b)
			}
		}
	}
	descend(s.result, Branch{Later: map[assets.Asset]Role{}})
	return branches
}

// givesNoRows is true of a SELECT that only names the columns of a union.
func (s *selection) givesNoRows() bool {
	n := len(s.tokens)
	return s.tokens.At(n-2).Is("LIMIT") && s.tokens.At(n-1).Text == "0" || slices.ContainsFunc(s.where, func(test sqltext.Tokens) bool { return len(test) == 1 && test[0].Is("FALSE") })
}

// Narrow gives the edits that keep a branch of a union, or a member of a list of files, from giving rows if it is spent and another is
// new. It also gives the roles of what is then still read.
func (s Sources) Narrow(supplies map[assets.Asset]Supply) ([]sqltext.Edit, map[assets.Asset]Role) {
	n := narrower{Sources: s, supplies: supplies, known: map[*selection]Supply{}, branches: map[*selection]bool{}, members: map[sqltext.Token]bool{}}
	n.narrowUnion(s.result)
	return n.edits, s.rolesWithout(n.branches, n.members)
}

type narrower struct {
	Sources
	supplies map[assets.Asset]Supply
	known    map[*selection]Supply
	// branches has each SELECT that has been looked at, and is true of those that are left out. members are the files that are.
	branches map[*selection]bool
	members  map[sqltext.Token]bool
	edits    []sqltext.Edit
}

// parts gives the supply of each file or branch of a source.
func (n *narrower) parts(files sqltext.Tokens, query []*selection) (parts []Supply) {
	for _, file := range files {
		parts = append(parts, n.supplies[resolve.ObjectOf(file.Value())])
	}
	for _, s := range query {
		parts = append(parts, n.supplyOf(s))
	}
	return parts
}

func (n *narrower) supplyOf(s *selection) Supply {
	supply, known := n.known[s]
	if known {
		return supply
	}
	for _, o := range s.origins {
		switch parts := n.parts(o.files, o.query); {
		case o.role() == LookedUp || supply == Empty || len(parts) == 0:
		case slices.Min(parts) == Empty:
			supply = Empty
		case slices.Contains(parts, New):
			supply = New
		case supply != New && slices.Min(parts) == Spent:
			supply = Spent
		}
	}
	n.known[s] = supply
	return supply
}

func isLeftOut(part Supply, among []Supply) bool {
	return part == Empty || part == Spent && slices.Contains(among, New)
}

func (n *narrower) narrowUnion(query []*selection) {
	parts := n.parts(nil, query)
	for i, s := range query {
		if _, done := n.branches[s]; done {
			continue
		}
		if n.branches[s] = isLeftOut(parts[i], parts); n.branches[s] {
			n.emptyBranch(s.tokens)
			continue
		}
		for _, o := range s.origins {
			if o.role() != LookedUp {
				n.narrowUnion(o.query)
				n.narrowList(o)
			}
		}
	}
}

// emptyBranch keeps a branch's columns, which may name those of the union.
func (n *narrower) emptyBranch(tokens sqltext.Tokens) {
	if n.tokens.At(slices.Index(n.tokens, tokens[0])-1).Is("UNION", "ALL", "DISTINCT", "NAME") {
		// These clauses of a last branch belong to the union.
		for i := 0; i < len(tokens); i = tokens.Skip(i) {
			if isKeyword(tokens, i, "ORDER", "LIMIT", "OFFSET", "FETCH") {
				tokens = tokens[:i]
				break
			}
		}
	}
	start, end := tokens[0].Offset, tokens[len(tokens)-1].End()
	n.edits = append(n.edits, sqltext.Edit{Start: start, End: start, Text: " FROM ("}, sqltext.Edit{Start: end, End: end, Text: ") WHERE false "})
}

func (n *narrower) narrowList(o *origin) {
	if !o.listed {
		return
	}
	var kept []string
	parts := n.parts(o.files, nil)
	for i, file := range o.files {
		if n.members[file] = isLeftOut(parts[i], parts); !n.members[file] {
			kept = append(kept, file.Text)
		}
	}
	if len(kept) < len(o.files) {
		n.edits = append(n.edits, o.files.Replace(strings.Join(kept, ", ")))
	}
}

// FiltersByPartition reports whether the partition may decide which rows of a key or a glob count.
func (s Sources) FiltersByPartition(object assets.Asset) bool {
	origins := s.parser.tables[object]
	s.parser.stepCount = 0
	return len(origins) == 0 && s.parser.filtered || slices.ContainsFunc(s.parser.steps(origins), mayFilter)
}

// mayFilter takes a column for the source's unless it is qualified by another's alias.
func mayFilter(step Step) bool {
	return step.Unknown || slices.ContainsFunc(step.Next, mayFilter) || slices.ContainsFunc(step.Doubts, func(name string) bool {
		if qualifier, _, qualified := strings.Cut(name, "."); qualified {
			return step.Alone || strings.EqualFold(qualifier, step.Alias)
		}
		isQualifier := slices.ContainsFunc(step.Doubts, func(other string) bool { return strings.HasPrefix(other, name+".") })
		return !isQualifier && !slices.Contains([]string{"and", "or", "not", "between", "in", "interval", "as"}, name)
	})
}
