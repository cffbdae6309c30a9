// Package mysql is the CDC adapter that reads MySQL and MariaDB tables from the binary log.
package mysql

import (
	"errors"
	"strconv"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

// ResourceField is the key of the trigger file that names the resource.
const ResourceField = "mysql_resource_path"

// Trigger is a mysql trigger file.
type Trigger struct {
	Resource string `json:"mysql_resource_path"`
	cdc.Selection
}

// Parse checks a trigger file.
func Parse(file triggers.Spec) (t Trigger, err error) {
	if err := triggers.DecodeFile(file, &t); err != nil {
		return t, err
	}
	var problems triggers.Problems
	problems.Require(ResourceField, "f/shop/db", t.Resource)
	if len(t.Tables) == 0 {
		problems.Add("tables", "tables is missing", "write tables: [shop.*] for a whole database, or tables: [shop.orders]")
	}
	t.Validate(&problems)
	return t, problems.Err()
}

// Adapter implements cdc.Adapter. The server keeps nothing for a reader, so each trigger is a source of its own.
type Adapter struct{}

// Host implements cdc.Adapter.
func (Adapter) Host(resource triggers.Spec) (string, error) {
	r, err := parseResource(resource)
	if err != nil {
		return "", err
	}
	return r.Host, nil
}

// Open implements cdc.Adapter.
func (Adapter) Open(subscribers []cdc.Subscriber, resource triggers.Spec) (triggers.Source, error) {
	return newSource(subscribers[0], resource)
}

func newSource(subscriber cdc.Subscriber, resource triggers.Spec) (*source, error) {
	file, fileErr := Parse(subscriber.File)
	r, err := parseResource(resource)
	if err := errors.Join(fileErr, err); err != nil {
		return nil, err
	}
	return &source{resource: r, trigger: cdc.Trigger{Subscriber: subscriber, Selection: file.Selection, DefaultSchema: r.Database}}, nil
}

// Encode implements cdc.Adapter. The cells are as they are stored already.
func (Adapter) Encode(_ cdc.Column, value []byte) []byte { return value }

// FormatLSN implements cdc.Adapter.
func (Adapter) FormatLSN(lsn uint64) string { return "transaction " + strconv.FormatUint(lsn, 10) }

// Position implements cdc.Adapter.
func (Adapter) Position(progress triggers.Progress) uint64 {
	s, position, err := readState(progress)
	if err != nil || s.Server == "" {
		return 0
	}
	return position.count() + 1
}
