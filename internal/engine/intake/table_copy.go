package intake

import (
	"context"
	"maps"
	"slices"
)

// readTables leaves DuckDB nothing to guess. It reads a copy of each table that it would misread even so.
func (r *reading) readTables(ctx context.Context, tables []*table, outputs []*output, asWritten []bool) (string, error) {
	for i, t := range tables {
		asWritten[i] = asWritten[i] && t.isTidy() && len(t.columns) == len(outputs)
		for at, o := range outputs {
			asWritten[i] = asWritten[i] && o.at[i] == at
		}
	}
	d := tables[0].csv.dialect
	if slices.Contains(asWritten, false) || slices.ContainsFunc(tables, func(t *table) bool { return t.csv.dialect != d }) {
		d = standard
	}
	var header []byte
	if tables[0].hasHeader {
		header = headerOf(outputs)
	}
	wanted := func(i int) bool { return !asWritten[i] || tables[i].csv.dialect != d }
	err := r.convertFiles(ctx, header, wanted, func(_ context.Context, i int, visit rowVisitor) error {
		return r.convertRows(tables[i], i, outputs, visit)
	})
	if err != nil {
		return "", err
	}
	var columns structure
	for _, o := range outputs {
		columns, r.Header = append(columns, member{o.Name, o.sqlType}), append(r.Header, o.Name)
	}
	given := d.options()
	given["auto_detect"], given["header"], given["columns"] = false, tables[0].hasHeader, columns
	if r.options.has("nullstr") {
		given["nullstr"] = anyList(tables[0].nulls)
	}
	if tables[0].columnName != nil {
		r.options = options{"hive_partitioning": false}
	}
	r.options.remove("names", "types", "all_varchar", "normalize_names", "union_by_name", "skip", "encoding", "compression", "comment", "null_padding",
		"decimal_separator", "thousands", "dateformat", "timestampformat", "sample_size", "files_to_sniff")
	maps.Copy(r.options, given)
	return r.tableSQL(readCSV, nil)
}

// isTidy is true of a CSV file that holds its table alone, with every row whole.
func (t *table) isTidy() bool {
	return t.columnName == nil && !t.csv.needsCopy() && !t.csv.untidy && !t.spaced && t.firstLine == 1 && t.exact == t.count && t.blankRows+t.total == 0
}

// convertRows visits each row of data with its values as DuckDB spells them, or with what is wrong with it.
func (r *reading) convertRows(t *table, i int, outputs []*output, visit rowVisitor) error {
	fields, null := make(row, len(outputs)), []byte(t.nulls[0])
	if len(null) == 0 {
		null = nil
	}
	nullsMisfits := t.columnName != nil && t.options.isOn("ignore_errors")
	var converted, line []byte
	return t.rows(func(rec *record) error {
		if !t.isData(rec) {
			return nil
		}
		p := t.faultOf(rec)
		converted = converted[:0]
		for n := 0; n < len(outputs) && p.reason == ""; n++ {
			o, at := outputs[n], outputs[n].at[i]
			switch fields[n] = null; {
			case at < 0 || at >= len(rec.fields):
			case o.class == asText:
				fields[n] = rec.fields[at]
			case !t.isNull(rec.fields[at]) && len(trim(rec.fields[at])) > 0:
				start, fits := len(converted), false
				if converted, fits = o.convert(converted, trim(rec.fields[at]), rec.kind(at), t.columns[at].spelling); fits {
					fields[n] = converted[start:]
				} else if !nullsMisfits {
					p = o.misfit(trim(rec.fields[at]), r.call.function)
				}
			}
		}
		line = append(appendRow(line[:0], fields), '\n')
		return visit(rec.line, rec.text(), line, p)
	})
}
