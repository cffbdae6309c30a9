package mysql_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/testenv"
)

func TestEachTypeIsExactAndTheSameInTheCopyAndTheBinlog(t *testing.T) {
	// values has pairs of a literal and its stored text.
	type kind struct {
		declared, lake string
		values         []string
	}
	kinds := []kind{
		{"tinyint(1)", "TINYINT", []string{"-128", "-128", "2", "2"}},
		{"year", "SMALLINT", []string{"2155", "2155", "0", "0"}},
		{"tinyint unsigned", "UTINYINT", []string{"255", "255"}},
		{"bit(1)", "BOOLEAN", []string{"1", "t", "0", "f"}},
		{"smallint unsigned", "USMALLINT", []string{"65535", "65535"}},
		{"mediumint", "INTEGER", []string{"-8388608", "-8388608"}},
		{"mediumint unsigned", "UINTEGER", []string{"16777215", "16777215"}},
		{"int(6) zerofill", "UINTEGER", []string{"4294967295", "4294967295", "7", "7"}},
		{"bigint", "BIGINT", []string{"-9223372036854775808", "-9223372036854775808"}},
		{"bigint unsigned", "UBIGINT", []string{"18446744073709551615", "18446744073709551615"}},
		{"bit(64)", "UBIGINT", []string{"x'ffffffffffffffff'", "18446744073709551615", "b'101'", "5"}},
		{"bit(9)", "UBIGINT", []string{"256", "256"}},
		{"decimal(38,10)", "DECIMAL(38,10)", []string{"-1234567890123456789012345678.0123456789", "-1234567890123456789012345678.0123456789", "0", "0.0000000000"}},
		{"decimal(6,2) zerofill", "DECIMAL(6,2)", []string{"1.5", "1.50", "0", "0.00"}},
		{"decimal(65,0)", cdc.AnyDecimal, []string{"-" + strings.Repeat("9", 65), "-" + strings.Repeat("9", 65), "1000000000", "1000000000"}},
		{"decimal(16,8)", "DECIMAL(16,8)", []string{"99999999.99999999", "99999999.99999999", "-0.00000001", "-0.00000001"}},
		{"decimal(18,9)", "DECIMAL(18,9)", []string{"999999999.000000001", "999999999.000000001", "-1", "-1.000000000"}},
		{"decimal(12,5)", "DECIMAL(12,5)", []string{"-9999999.99999", "-9999999.99999"}},
		{"time(3)", "VARCHAR", []string{"'-01:02:03.456'", "-01:02:03.456", "'-00:00:01'", "-00:00:01.000"}},
		{"time(6)", "VARCHAR", []string{"'-838:59:58.000001'", "-838:59:58.000001", "'23:59:59.999999'", "23:59:59.999999"}},
		{"datetime(6)", "TIMESTAMP", []string{"'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999"}},
		{"timestamp(1) NULL", "TIMESTAMPTZ", []string{"'2038-01-19 08:44:07.9'", "2038-01-19 03:14:07.9+00"}},
		{"char(255)", "VARCHAR", []string{"repeat('é', 255)", strings.Repeat("é", 255)}},
		{"char(63)", "VARCHAR", []string{"'x'", "x"}},
		{"tinytext", "VARCHAR", []string{"'x'", "x"}},
		{"set('0','1','2','3','4','5','6','7','8')", "VARCHAR", []string{"257", "0,8"}},
		{"decimal(3,3)", "DECIMAL(3,3)", []string{"-0.005", "-0.005"}},
		{"decimal(65,30)", cdc.AnyDecimal, []string{"999.5", "999.5", "100", "100", "0", "0"}},
		{"float", "FLOAT", []string{"16777216", "1.6777216e+07", "0.1", "0.1", "1e-38", "1e-38"}},
		{"float(7,2)", "FLOAT", []string{"12345.67", "12345.67"}},
		{"double", "DOUBLE", []string{"1.7976931348623157e308", "1.7976931348623157e+308", "0.30000000000000004", "0.30000000000000004"}},
		{"date", "DATE", []string{"'9999-12-31'", "9999-12-31", "'0000-00-00'", "-infinity", "'2020-00-15'", "2020-00-15"}},
		{"datetime", "TIMESTAMP", []string{"'1000-01-01 00:00:01'", "1000-01-01 00:00:01", "0", "-infinity"}},
		{"datetime(3)", "TIMESTAMP", []string{"'2026-03-29 02:30:00.12'", "2026-03-29 02:30:00.120", "0", "-infinity"}},
		{"timestamp(6) NULL", "TIMESTAMPTZ", []string{"'2026-01-01 05:30:00.000001'", "2026-01-01 00:00:00.000001+00", "0", "-infinity"}},
		{"timestamp NULL", "TIMESTAMPTZ", []string{"'2026-01-01 05:30:00'", "2026-01-01 00:00:00+00"}},
		{"time", "VARCHAR", []string{"'-838:59:59'", "-838:59:59", "0", "00:00:00"}},
		{"time(2)", "VARCHAR", []string{"'-00:00:00.01'", "-00:00:00.01", "'100:00:00'", "100:00:00.00"}},
		{"char(100)", "VARCHAR", []string{"'a😀 '", "a😀", "''", ""}},
		{"varchar(300)", "VARCHAR", []string{`'a\0"\\ '`, "a\x00\"\\ "}},
		{"geometry", "BLOB", []string{"ST_GeomFromText('POINT(1 2)')", `\x000000000101000000000000000000f03f0000000000000040`}},
		{"text CHARACTER SET latin1", "VARCHAR", []string{"'é€'", "é€", "_latin1 x'81'", "\u0081"}},
		{"varchar(9) CHARACTER SET cp1251", "VARCHAR", []string{"'Жук'", "Жук"}},
		{"varchar(9) CHARACTER SET sjis", "VARCHAR", []string{"'表ｱa'", "表ｱa"}},
		{"varchar(9) CHARACTER SET ujis", "VARCHAR", []string{"'表ｱé'", "表ｱé"}},
		{"varchar(9) CHARACTER SET gbk", "VARCHAR", []string{"'中文x'", "中文x"}},
		{"char(9) CHARACTER SET utf16", "VARCHAR", []string{"'a😀'", "a😀"}},
		{"char(9) CHARACTER SET utf32", "VARCHAR", []string{"'a😀'", "a😀"}},
		{"binary(4)", "BLOB", []string{"x'ff20'", `\xff200000`, "''", `\x00000000`}},
		{"varbinary(4)", "BLOB", []string{"x'0000'", `\x0000`, "''", `\x`}},
		{"mediumblob", "BLOB", []string{"x'c328'", `\xc328`}},
		{"enum('b', 'é''x', '') CHARACTER SET latin1", "VARCHAR", []string{"2", "é'x", "'other'", "", "3", ""}},
		{"set('x', 'y', 'ü')", "VARCHAR", []string{"'ü,x'", "x,ü", "''", ""}},
		{"json", "JSON", []string{
			`'{"a": [1, 2.5, null], "bb": {"<": "a, b: \\"&\\\\u003c\\n"}}'`, `{"a": [1, 2.5, null], "bb": {"<": "a, b: \"&\\u003c\n"}}`,
			"'18446744073709551615'", "18446744073709551615", "JSON_ARRAY(1.50, 'é')", `[1.50, "é"]`,
		}},
		{"int AS (id * 2) STORED", "INTEGER", []string{"DEFAULT", "2", "DEFAULT", "4", "DEFAULT", "6"}},
		{"int INVISIBLE", "INTEGER", []string{"1", "1"}},
	}
	own := map[string][]kind{
		"mysql": {{"varchar(9) CHARACTER SET gb18030", "VARCHAR", []string{"'中😀'", "中😀"}}},
		"mariadb": {
			{"uuid", "UUID", []string{"'123e4567-e89b-12d3-a456-426655440000'", "123e4567-e89b-12d3-a456-426655440000"}},
			{"inet6", "VARCHAR", []string{"'2001:db8::'", "2001:db8::", "'::ffff:1.2.3.4'", "::ffff:1.2.3.4"}},
			{"inet4", "VARCHAR", []string{"'10.0.0.0'", "10.0.0.0"}},
			{"varchar(9) COLLATE utf8mb4_uca1400_ai_ci", "VARCHAR", []string{"'é'", "é"}},
			{"text UNIQUE", "VARCHAR", []string{"'x'", "x"}},
		},
	}
	eachFlavor(t, func(t *testing.T, flavor string) {
		all := slices.Concat(kinds, own[flavor])
		columns, names, rows := "id int PRIMARY KEY, virtual_one int AS (id + 1) VIRTUAL", "id", []string{"1", "2", "3"}
		for i, k := range all {
			columns, names = columns+fmt.Sprintf(", c%d %s", i, k.declared), names+fmt.Sprintf(", c%d", i)
			for n := range rows {
				if 2*n < len(k.values) {
					rows[n] += ", " + k.values[2*n]
				} else {
					rows[n] += ", NULL"
				}
			}
		}
		insert := fmt.Sprintf(" (%s) VALUES (%s)", names, strings.Join(rows, "), ("))
		m := newMirror(t, testenv.SharedMySQL(t, flavor), "SET sql_mode = '', time_zone = '+05:30'",
			"CREATE TABLE copied ("+columns+")", "CREATE TABLE streamed LIKE copied", "INSERT INTO copied"+insert).start()
		m.catchUp()
		m.exec("INSERT INTO streamed" + insert)
		m.catchUp()
		m.expectEqual("copied", "streamed")
		m.stop()
		for _, table := range []string{"copied", "streamed"} {
			if len(m.columns[table]) != 1+len(all) {
				t.Fatalf("%s has the columns %v", table, m.columns[table])
			}
			for i, k := range all {
				if got := m.columns[table][1+i].Type; got != k.lake {
					t.Errorf("%s is %s, want %s", k.declared, got, k.lake)
				}
				for n := range rows {
					got, has := m.tables[table][fmt.Sprint(n+1, "|")][fmt.Sprint("c", i)]
					if has != (2*n < len(k.values)) || has && got != k.values[2*n+1] {
						t.Errorf("row %d of %s has %q as %s, given %q", n+1, table, got, k.declared, k.values)
					}
				}
			}
		}
	})
}

func TestMySQLsJSONIsSpelledTheSameInTheCopyAndTheBinlog(t *testing.T) {
	t.Parallel()
	m := newMirror(t, testenv.SharedMySQL(t, "mysql"), "CREATE TABLE t (id int PRIMARY KEY AUTO_INCREMENT, j json)").start()
	m.catchUp()
	for _, value := range []string{
		`'[1.0, -0.0, 1e100, 1e-7, 0.00001, 1e14, 1e15, 1e16, 1e21, 123456789012345678901234567890, 1234567890123456.7, 1.5e-300]'`,
		`'["\\b\\f\\r\\t\\u0000\\u001f\\u007f\\u2028\\ufffd😀/", {"": [], "b": {}, "aa": true}]'`, "'null'", `'""'`,
		"JSON_ARRAY(DATE '2020-01-02', TIME '-100:02:03.5', TIME '00:00:00', TIMESTAMP '2020-01-02 03:04:05')",
		"JSON_ARRAY(x'ff00', b'1', CAST(repeat('x', 114) AS BINARY), CAST(repeat('x', 115) AS BINARY), CAST(-0.05 AS DECIMAL(30,20)))",
	} {
		m.exec("INSERT INTO t (j) VALUES (" + value + ")")
	}
	m.catchUp()
	m.expectEqual("t")
}
