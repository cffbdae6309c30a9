package email_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/email"
)

func TestOnlySoManyAttachmentsAreStored(t *testing.T) {
	raw := "Content-Type: multipart/mixed; boundary=b\r\n\r\n" + strings.Repeat("--b\r\nContent-Disposition: attachment\r\n\r\na\r\n", 5000) + "--b--\r\n"
	stored := 0
	_, err := email.Read([]byte(raw), func(string, string, []byte) (json.RawMessage, error) { stored++; return json.RawMessage("{}"), nil })
	if err != nil || stored != 1000 {
		t.Fatalf("%d were stored (%v)", stored, err)
	}
}

func FuzzMail(f *testing.F) {
	f.Add([]byte("Message-ID: <a@b>\r\nSubject: =?iso-8859-1?q?=E9?=\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\ntext\r\n"+
		"--b\r\nContent-Type: text/csv; charset=latin1\r\nContent-Transfer-Encoding: base64\r\nContent-Disposition: attachment; filename*=utf-8''..%2Fa\r\n\r\nYQ==\r\n--b--\r\n"), "a+b=%41&c@d")
	f.Add([]byte("no header\xff"), "@")
	f.Fuzz(func(t *testing.T, raw []byte, recipient string) {
		mail, err := email.Read(raw, func(folder, _ string, _ []byte) (json.RawMessage, error) { return json.Marshal(folder) })
		if err != nil {
			t.Fatal(err)
		}
		record, err := mail.Record(recipient, time.Time{})
		if err != nil || !bytes.Equal(record.Payload, raw) {
			t.Fatalf("%q is kept (%v)", record.Payload, err)
		}
		if args, err := email.Args(record); err != nil || args["raw_email"] == nil {
			t.Fatalf("the arguments are %v (%v)", args, err)
		}
	})
}
