package mysql

import "slices"

// statement is what the text of a query in the binlog does to tables.
type statement struct {
	// definesTables is set if the server's tables, or the right to read them, may have changed.
	definesTables bool
	truncated     []tableName
	// removed are the tables that were dropped or renamed, and the names that other tables took. One with no Name is a whole database.
	removed []tableName
	// altered has the clauses of ALTER TABLE.
	altered tableName
	clauses []tokens
	// ignoresErrors is set by ALTER IGNORE, which drops and cuts what does not fit.
	ignoresErrors bool
	// written are the databases whose rows it may change, although the binlog has no row for that.
	written []string
}

// parseStatement reads a statement that the server has accepted, in a session that uses the given database.
func parseStatement(t tokens, database string) (s statement) {
	if t.accept("SET", "STATEMENT") {
		t.seek("FOR")
	}
	switch verb := t.next(); {
	case verb.is("TRUNCATE"):
		t.accept("TABLE")
		s.truncated = []tableName{t.tableName(database)}
	case verb.is("ALTER"):
		s.definesTables = true
		s.parseAlter(t, database)
	case verb.is("DROP"):
		s.definesTables = true
		s.parseDrop(t, database)
	case verb.is("CREATE"):
		s.definesTables = true
		replaces := t.accept("OR", "REPLACE")
		if replaces && t.accept("TABLE") {
			s.removed = []tableName{t.tableName(database)}
		} else if replaces && t.skip("DATABASE", "SCHEMA") {
			s.removed = []tableName{{Schema: t.next().text}}
		}
	case verb.is("RENAME") && t.skip("TABLE", "TABLES"):
		s.definesTables = true
		t.accept("IF", "EXISTS")
		for _, pair := range t.split() {
			from := pair.tableName(database)
			pair.seek("TO")
			s.removed = append(s.removed, from, pair.tableName(database))
		}
	case verb.is("GRANT", "REVOKE"):
		s.definesTables = true
	case verb.is("LOAD"):
		t.seek("INTO", "TABLE")
		s.written = []string{t.tableName(database).Schema}
	case verb.is("INSERT", "REPLACE"):
		t.skip("LOW_PRIORITY", "DELAYED", "HIGH_PRIORITY", "IGNORE", "INTO")
		s.written = []string{t.tableName(database).Schema}
	case verb.is("UPDATE", "DELETE", "WITH", "SELECT", "DO", "CALL"):
		s.written = writtenDatabases(t, database)
	}
	return s
}

// writtenDatabases errs towards too many, unless the statement plainly has one table.
func writtenDatabases(t tokens, database string) []string {
	rest := t
	rest.skip("LOW_PRIORITY", "QUICK", "IGNORE", "FROM")
	if only := rest.tableName(database); len(rest) == 0 || rest.at(0).is("SET", "WHERE") {
		return []string{only.Schema}
	}
	databases := []string{database}
	for i := range t {
		if t.at(i+1).is(".") && !slices.Contains(databases, t[i].text) {
			databases = append(databases, t[i].text)
		}
	}
	return databases
}

func (s *statement) parseAlter(t tokens, database string) {
	t.accept("ONLINE")
	if s.ignoresErrors = t.accept("IGNORE"); !t.accept("TABLE") {
		return
	}
	t.accept("IF", "EXISTS")
	s.altered = t.tableName(database)
	if t.accept("WAIT") {
		t.next()
	}
	t.accept("NOWAIT")
	s.clauses = t.split()
	for _, clause := range s.clauses {
		switch {
		case clause.accept("RENAME") && !clause.at(0).is("COLUMN", "INDEX", "KEY"):
			clause.skip("TO", "AS", "=")
			s.removed = append(s.removed, s.altered, clause.tableName(database))
		case clause.seek("WITH", "TABLE"), clause.seek("CONVERT", "TABLE"):
			// The other table gives its rows to a partition.
			s.removed = append(s.removed, clause.tableName(database))
		}
	}
}

func (s *statement) parseDrop(t tokens, database string) {
	what := t.next()
	t.accept("IF", "EXISTS")
	switch {
	case what.is("DATABASE", "SCHEMA"):
		s.removed = []tableName{{Schema: t.next().text}}
	case what.is("TABLE", "TABLES"):
		for _, name := range t.split() {
			s.removed = append(s.removed, name.tableName(database))
		}
	case what.is("INDEX"):
		s.clauses = []tokens{{{word, "DROP"}, what, t.next()}}
		t.seek("ON")
		s.altered = t.tableName(database)
	}
}
