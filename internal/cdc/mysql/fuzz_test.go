package mysql

import (
	"testing"
	"time"
)

// A statement that the server has accepted may have syntax that is not known here, and must not crash the source.
func FuzzStatements(f *testing.F) {
	for _, seed := range []string{
		"ALTER TABLE a.b ADD (c enum('x') NOT NULL, UNIQUE (c)), CHANGE id id int, DROP KEY k, RENAME TO c", "ALTER TABLE b ADD c enum() NOT NULL", "RENAME TABLE a TO",
		"/*!80000 DROP INDEX `a` ON", "UPDATE a.", "ALTER TABLE b ADD c decimal(5,2) DEFAULT ('", "CREATE TABLE t (a int, FOREIGN KEY",
	} {
		f.Add(seed)
	}
	table := parseDefinition("CREATE TABLE b (id int NOT NULL, PRIMARY KEY (id))", "a")
	f.Fuzz(func(_ *testing.T, text string) {
		parseDefinition(text, "a")
		change := alteration{statement: parseStatement(tokenize(text, 0, true), "a"), began: time.Unix(0, 0), excludes: func(string) bool { return false }}
		change.apply(table, []string{"id"})
	})
}
