package email_test

import (
	"encoding/json"
	"strings"
	"testing"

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
