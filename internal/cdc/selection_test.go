package cdc_test

import (
	"testing"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

func TestPatternsMatchNamesPartByPart(t *testing.T) {
	s := cdc.Selection{
		Tables: []string{"order?", "sales.*_log", "*.events*", "named"}, ExcludeTables: []string{"*_old*", `public."Orders"`},
		ExcludeColumns: []string{"password", "users.ssn", "crm.*.card_*"},
	}
	for table, want := range map[[2]string]bool{
		{"public", "orders"}: true, {"public", "ORDERS"}: true, {"public", "Orders"}: false, {"sales", "orders"}: false, {"public", "order"}: false,
		{"sales", "a.b_log"}: true, {"sales", "a_log2"}: false, {"any", "events"}: true, {"any", "events_old"}: false, {"public", "named"}: false,
		{"sales", "ducklake_log"}: false, {"sales", "millrace_log"}: false, {"sales", "written_log"}: false,
	} {
		if got := s.Matches("public", table[0], table[1], []string{"sales.written_log"}); got != want {
			t.Errorf("%s is matched: %t", table, got)
		}
	}
	for column, want := range map[[3]string]bool{
		{"a", "b", "Password"}: true, {"a", "users", "ssn"}: true, {"a", "staff", "ssn"}: false, {"crm", "b", "card_no"}: true, {"a", "crm", "card_no"}: false,
	} {
		if got := s.ExcludesColumn(column[0], column[1], column[2]); got != want {
			t.Errorf("%s is excluded: %t", column, got)
		}
	}
	var problems triggers.Problems
	if (cdc.Selection{Tables: []string{"public."}, ExcludeColumns: []string{""}, Resync: "always"}).Validate(&problems); len(problems) != 3 {
		t.Errorf("the problems are %v", problems)
	}
}
