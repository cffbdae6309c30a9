package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
)

// tablesInTransaction is over how many tables each transaction spreads its rows, so that every run of a backlog writes all of them.
const tablesInTransaction = 10

var (
	databaseRows   = flag.Int("database-rows", backlogRows, "the changes of the benchmark database")
	databaseTables = flag.Int("database-tables", 200, "the tables of the benchmark database")
)

// databaseBacklog drains the same inserts from many tables by one script, and from one table.
func databaseBacklog(ctx context.Context, w workspace) (comparison, error) {
	m, err := newMirror(ctx, w)
	drain := func(tables int) func(*trial) (string, error) {
		return func(t *trial) (string, error) {
			if err := m.fillTables(ctx, tables); err != nil {
				return "", err
			}
			if err := m.catchUp(ctx, t, *databaseRows); err != nil {
				return "", err
			}
			all := make([]string, tables)
			for i := range all {
				all[i] = fmt.Sprint("FROM raw.orders", i)
			}
			return m.value("WITH orders AS (" + strings.Join(all, " UNION ALL ") + ") " + ordersTotal)
		}
	}
	return comparison{name: fmt.Sprintf("%d Postgres inserts, into a mirror of a database", *databaseRows), contenders: []*contender{
		{name: fmt.Sprint(*databaseTables, " tables"), work: drain(*databaseTables)},
		{name: "one table", maxSlowdown: 2, work: drain(1)},
	}}, err
}

// fillTables has Millrace copy some empty tables, and then leaves the inserts in its slot.
func (m mirror) fillTables(ctx context.Context, tables int) error {
	err := errors.Join(m.reset(ctx), m.exec(ctx, "DROP PUBLICATION IF EXISTS lake", "DROP SCHEMA IF EXISTS shop CASCADE", "CREATE SCHEMA shop"),
		m.write("orders.postgres_trigger.yaml",
			"script_path: f/chain/orders\npostgres_resource_path: f/chain/db\npublication_name: lake\nreplication_slot_name: lake\ntables: [shop.*]\n"),
		m.write("orders.sql", "-- pipeline\n-- on postgres\n-- materialize ducklake://main/raw.{table}\nFROM trigger_events\n"))
	for i := 0; i < tables && err == nil; i++ {
		err = m.exec(ctx, fmt.Sprintf("CREATE TABLE shop.orders%d (LIKE orders INCLUDING ALL)", i))
	}
	if err == nil {
		err = m.catchUp(ctx, new(trial), 0)
	}
	const step = transactionRows / tablesInTransaction
	var transaction []string
	for first := 1; first <= *databaseRows && err == nil; first += step {
		into := fmt.Sprint("INTO shop.orders", first/step%tables)
		transaction = append(transaction, strings.Replace(fmt.Sprintf(insertOrders, first, min(first+step-1, *databaseRows)), "INTO orders", into, 1))
		if len(transaction) == tablesInTransaction || first+step > *databaseRows {
			err, transaction = m.exec(ctx, strings.Join(transaction, "; ")), nil
		}
	}
	return err
}
