package mysql

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/millrace/millrace/internal/cdc"
)

// columnType is a type of MySQL's, under its one name.
type columnType struct {
	Type string `json:"type"`
	// Length is the first number in parentheses: a length, a precision, or the digits of a fraction of a second.
	Length   int  `json:"length,omitempty"`
	Scale    int  `json:"scale,omitempty"`
	Unsigned bool `json:"unsigned,omitempty"`
	// Members are those of an ENUM or a SET.
	Members []string `json:"members,omitempty"`
}

var typeAliases = map[string]string{
	"bool": "tinyint", "boolean": "tinyint", "int1": "tinyint", "int2": "smallint", "int3": "mediumint", "middleint": "mediumint", "int4": "int", "integer": "int",
	"int8": "bigint", "serial": "bigint", "dec": "decimal", "numeric": "decimal", "fixed": "decimal", "float4": "float", "float8": "double", "real": "double",
	"character": "char", "nchar": "char", "nvarchar": "varchar",
	"point": "geometry", "linestring": "geometry", "polygon": "geometry", "multipoint": "geometry", "multilinestring": "geometry", "multipolygon": "geometry",
	"geometrycollection": "geometry", "geomcollection": "geometry",
}

// binaryTypes are what text types are in the character set binary.
var binaryTypes = map[string]string{"char": "binary", "varchar": "varbinary", "tinytext": "tinyblob", "text": "blob", "mediumtext": "mediumblob", "longtext": "longblob"}

// parseType takes a type from a column's definition.
func parseType(t *tokens, mode sqlMode) (c columnType) {
	t.accept("NATIONAL")
	name := strings.ToLower(t.next().text)
	c.Type, c.Unsigned = cmp.Or(typeAliases[name], name), name == "serial"
	if t.accept("PRECISION"); t.accept("VARYING") {
		c.Type = "varchar"
	}
	arguments := firstNames(t.group())
	if c.Type == "enum" || c.Type == "set" {
		for _, member := range arguments {
			c.Members = append(c.Members, strings.TrimRight(member, " "))
		}
		return c
	}
	arguments = append(arguments, "", "")
	c.Length, _ = strconv.Atoi(arguments[0])
	c.Scale, _ = strconv.Atoi(arguments[1])
	const floatBits = 24
	switch c.Unsigned = c.Unsigned || t.has("UNSIGNED") || t.has("ZEROFILL"); {
	case c.Type == "decimal":
		c.Length = cmp.Or(c.Length, 10)
	case arguments[0] == "" && slices.Contains([]string{"bit", "char", "binary"}, c.Type):
		c.Length = 1
	case c.Type == "float" && arguments[1] == "" && c.Length > floatBits:
		c.Type, c.Length = "double", 0
	case name == "real" && mode&realAsFloat != 0:
		c.Type = "float"
	}
	if t.has("CHARACTER", "SET", "BINARY") || t.has("CHARSET", "BINARY") {
		c.Type = cmp.Or(binaryTypes[c.Type], c.Type)
	}
	return c
}

// lakeTypes hold every value of their MySQL type. TIME stays text, since it may be negative or exceed a day.
var lakeTypes = map[string]string{
	"tinyint": "TINYINT", "smallint": "SMALLINT", "mediumint": "INTEGER", "int": "INTEGER", "bigint": "BIGINT", "year": "SMALLINT", "float": "FLOAT", "double": "DOUBLE",
	"date": "DATE", "datetime": "TIMESTAMP", "timestamp": "TIMESTAMPTZ", "time": "VARCHAR", "json": "JSON", "uuid": "UUID", "inet4": "VARCHAR", "inet6": "VARCHAR",
	"char": "VARCHAR", "varchar": "VARCHAR", "tinytext": "VARCHAR", "text": "VARCHAR", "mediumtext": "VARCHAR", "longtext": "VARCHAR", "enum": "VARCHAR", "set": "VARCHAR",
	"binary": "BLOB", "varbinary": "BLOB", "tinyblob": "BLOB", "blob": "BLOB", "mediumblob": "BLOB", "longblob": "BLOB", "geometry": "BLOB", "vector": "BLOB",
}

// lakeType is DuckDB's, or empty for a type that is not known.
func (c columnType) lakeType() string {
	switch {
	case c.isInteger() && c.Unsigned:
		return "U" + lakeTypes[c.Type]
	case c.Type == "bit" && c.Length == 1:
		return "BOOLEAN"
	case c.Type == "bit":
		return "UBIGINT"
	case c.Type == "decimal" && c.Length <= cdc.DecimalDigits:
		return fmt.Sprintf("DECIMAL(%d,%d)", c.Length, c.Scale)
	case c.Type == "decimal":
		return cdc.AnyDecimal
	}
	return lakeTypes[c.Type]
}

func (c columnType) isInteger() bool { return strings.HasSuffix(c.Type, "int") }

func (c columnType) isText() bool { return binaryTypes[c.Type] != "" }

var binlogTypes = map[byte]string{
	mysql.MYSQL_TYPE_TINY: "tinyint", mysql.MYSQL_TYPE_SHORT: "smallint", mysql.MYSQL_TYPE_INT24: "mediumint", mysql.MYSQL_TYPE_LONG: "int", mysql.MYSQL_TYPE_LONGLONG: "bigint",
	mysql.MYSQL_TYPE_YEAR: "year", mysql.MYSQL_TYPE_FLOAT: "float", mysql.MYSQL_TYPE_DOUBLE: "double", mysql.MYSQL_TYPE_NEWDECIMAL: "decimal", mysql.MYSQL_TYPE_BIT: "bit",
	mysql.MYSQL_TYPE_DATE: "date", mysql.MYSQL_TYPE_DATETIME2: "datetime", mysql.MYSQL_TYPE_TIMESTAMP2: "timestamp", mysql.MYSQL_TYPE_TIME2: "time",
	mysql.MYSQL_TYPE_STRING: "char", mysql.MYSQL_TYPE_VARCHAR: "varchar", mysql.MYSQL_TYPE_BLOB: "longtext",
	mysql.MYSQL_TYPE_JSON: "json", mysql.MYSQL_TYPE_GEOMETRY: "geometry", mysql.MYSQL_TYPE_VECTOR: "vector",
}

// binlogType reads a column's type and metadata in a table map. Its Type is empty if the values cannot be read.
func binlogType(code byte, meta uint16, unsigned, binary bool) columnType {
	c, high, low := columnType{Type: binlogTypes[code]}, int(meta>>8), int(meta&0xff)
	switch {
	case c.isInteger():
		c.Unsigned = unsigned
	case c.Type == "decimal":
		c.Length, c.Scale = high, low
	case c.Type == "bit":
		c.Length = 8*high + low
	case wholeSeconds[c.Type] > 0:
		c.Length = low
	case c.Type == "char" && high == int(mysql.MYSQL_TYPE_ENUM):
		c.Type = "enum"
	case c.Type == "char" && high == int(mysql.MYSQL_TYPE_SET):
		c.Type = "set"
	case c.isText() && binary:
		c.Type, c.Length = binaryTypes[c.Type], low
	}
	return c
}

// as gives the declared type if it is one of MariaDB's that the binlog shows as this one, and otherwise this one.
func (c columnType) as(declared columnType) columnType {
	const longAddress, shortAddress = 16, 4
	switch {
	case declared.Type == "json" && c.Type == "longtext",
		(declared.Type == "uuid" || declared.Type == "inet6") && c.Type == "binary" && c.Length == longAddress,
		declared.Type == "inet4" && c.Type == "binary" && c.Length == shortAddress:
		c.Type = declared.Type
	}
	return c
}

// textSizes rank the types that have no length. Each holds all that any smaller one or a VARCHAR does, but for the first.
var textSizes = map[string]int{"tinytext": 1, "text": 2, "mediumtext": 3, "longtext": 4, "tinyblob": 1, "blob": 2, "mediumblob": 3, "longblob": 4}

// keepsValuesOf reports whether each value of the old type reads the same once its column has this one.
func (c columnType) keepsValuesOf(old columnType) bool {
	switch {
	case c.lakeType() != old.lakeType():
		return false
	case c.Type == "enum" && old.Type == "enum":
		return !slices.ContainsFunc(old.Members, func(member string) bool { return !slices.Contains(c.Members, member) })
	case c.Type == "set" && old.Type == "set":
		// A value lists its members in the order of the type's.
		return slices.Equal(old.Members, slices.DeleteFunc(slices.Clone(c.Members), func(member string) bool { return !slices.Contains(old.Members, member) }))
	case c.isInteger() && old.isInteger():
		return c.Type == old.Type || c.Type == "int"
	case textSizes[c.Type] > 0:
		return textSizes[c.Type] >= cmp.Or(textSizes[old.Type], textSizes["text"])
	case c.Type == "varchar" && (old.Type == "char" || old.Type == "enum"):
		return c.Length >= old.Length && !slices.ContainsFunc(old.Members, func(member string) bool { return len(member) > c.Length })
	case c.Type != old.Type:
		return false
	case slices.Contains([]string{"binary", "time", "decimal", "float", "double"}, c.Type):
		return c.Length == old.Length && c.Scale == old.Scale
	}
	return c.Length >= old.Length || c.Type == "year"
}
