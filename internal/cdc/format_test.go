package cdc

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/diagnostic"
)

func TestAPartOfTheFirstFormatIsReadAndALaterOneRefused(t *testing.T) {
	const part = `{"format":"postgres/1","tables":[{"schema":"s","name":"t","columns":[{"name":"id","type":"INTEGER"},{"name":"a","type":"BOOLEAN[]"}]}],"longest":70}
{"op":"update","lsn":7,"at":1,"n":2,"t":0,"c0":"5","c1":"[\"t\",null]","o0":"4"}`
	var changes []Change
	for change, err := range ReadChanges(strings.NewReader(part)) {
		if changes = append(changes, change); err != nil {
			t.Fatal(err)
		}
	}
	const want = `[{"Op":"update","Schema":"s","Table":"t","LSN":7,"Ordinal":2,"CommittedAt":"1970-01-01T00:00:00.000001Z",` +
		`"Row":{"a":[true,null],"id":5},"Old":{"a":null,"id":4},"Unchanged":null}]`
	if got, err := json.Marshal(changes); err != nil || string(got) != want {
		t.Errorf("got %s (%v)", got, err)
	}
	if _, err := ReadHeader(strings.NewReader(`{"format":"changes/3"}`)); !errors.Is(err, diagnostic.NewerFormat) {
		t.Errorf("a later format gives %v", err)
	}
}
