package test

import (
	"encoding/base64"
	"fmt"
	"net/smtp"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/faults"
)

func mailWith(id, subject, rest string) []byte {
	return []byte(strings.ReplaceAll(fmt.Sprintf("Message-ID: <%s@shop.example>\nSubject: %s\n%s\n", id, subject, rest), "\n", "\r\n"))
}

func TestMailIsLoadedOnceAndItsAttachmentsLandInStorage(t *testing.T) {
	t.Parallel()
	address := freeAddress()
	w := newWorkspace(t, files{
		"millrace.yaml":              fmt.Sprintf("email: {listen: %q}", address),
		"f/p/log.sql":                "-- pipeline\n-- on email\n-- materialize ducklake://main/log append\nSELECT headers['subject'] AS subject, octet_length(payload_bytes) AS size FROM trigger_events",
		"f/p/log.email_trigger.yaml": "script_path: f/p/log\nis_flow: false\nlocal_part: log\nworkspaced_local_part: true",
		"f/p/read.py": `
import wmill

def main(parsed_email: dict, raw_email, email_extra_args: dict):
    sheet, image = parsed_email["attachments"]
    return [parsed_email["text_body"], parsed_email["html_body"], email_extra_args, parsed_email["headers"][1],
            sheet["body"], wmill.load_s3_file(sheet["file"]).decode(), image["body"]["s3"].split("/")[::4],
            len(wmill.load_s3_file(image["body"])), len(wmill.load_s3_file(raw_email)) > 2 << 20]
`,
		"f/p/read.email_trigger.yaml": "script_path: f/p/read\nis_flow: false\nlocal_part: Orders",
	})
	post := func(message []byte, to ...string) error {
		return smtp.SendMail(address, nil, "sender@shop.example", to, message)
	}
	refused := func(err error, reply string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), reply) {
			t.Fatalf("the sender was told %v, want %s", err, reply)
		}
	}
	const log = "default-log@any.example"
	for _, point := range []string{faults.BeforeHandOff, faults.AfterHandOff} {
		s := w.serve(faults.Variable + "=" + point)
		refused(post(mailWith(point, point, "\nbody"), log), "")
		<-s.process.exited
	}
	s := w.serve()
	odd := mailWith("odd", "odd", "Content-Type: multipart/mixed\n\n\xff\xfe"+strings.Repeat("x", 10<<20))
	for _, message := range [][]byte{mailWith(faults.BeforeHandOff, faults.BeforeHandOff, "\nbody"), mailWith(faults.AfterHandOff, faults.AfterHandOff, "\nbody"), odd} {
		noError(t, post(message, log))
	}
	s.awaitCell("SELECT string_agg(subject, ' ' ORDER BY subject) || ' ' || max(size) FROM log", fmt.Sprint("after-hand-off before-hand-off odd ", len(odd)))

	refused(post(odd[:100], "log@any.example"), "550")
	w.ok("triggers", "pause", "log")
	refused(post(mailWith("paused", "paused", "\nbody"), log), "451")

	noError(t, post(mailWith("order", "=?iso-8859-1?q?caf=E9?=", `Content-Type: multipart/mixed; boundary=b

--b
Content-Type: text/plain; charset=iso-8859-1
Content-Transfer-Encoding: quoted-printable

d=E9j=E0
--b
Content-Type: text/html

<p>hi</p>
--b
Content-Type: text/csv; name="rows.csv"

id
--b
Content-Type: image/png
Content-Disposition: attachment; filename="../../up*.png"
Content-Transfer-Encoding: base64

`+base64.StdEncoding.EncodeToString(make([]byte, 2<<20))+"\n--b--"), "ORDERS+shop=eu&day=1@any.example"))
	w.await("read", "succeeded").expectResult(t, `["déjà", "<p>hi</p>", {"shop": "eu", "day": "1"}, {"name": "Subject", "value": "café"},
		"id", "id", ["windmill_emails", "up_.png"], 2097152, true]`)
}
