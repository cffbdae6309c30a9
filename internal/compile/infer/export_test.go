package infer

import (
	"strings"
	"testing"
)

func FuzzExportLine(f *testing.F) {
	f.Add("-- database f/p/db\n-- s3 prefix=/a/ storage=b format=csv\r\nSELECT 1")
	f.Fuzz(func(t *testing.T, source string) {
		export, fault := ParseExport(source)
		if fault != nil && (fault.Line < 1 || fault.Fix == "") || export != nil && !strings.Contains(strings.Split(source, "\n")[export.Line-1], "s3") {
			t.Fatalf("%+v, %+v", export, fault)
		}
	})
}
