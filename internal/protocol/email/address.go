// Package email receives mail over SMTP, and turns it into records.
package email

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/millrace/millrace/pkg/triggers"
)

// Mailbox is an .email_trigger.yaml file.
type Mailbox struct {
	LocalPart  string `json:"local_part"`
	Workspaced bool   `json:"workspaced_local_part"`
}

var localPart = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

// Parse reads a trigger file.
func Parse(file triggers.Spec) (m Mailbox, err error) {
	if err := triggers.DecodeFile(file, &m); err != nil {
		return m, err
	}
	var problems triggers.Problems
	if problems.Require("local_part", "orders", m.LocalPart); m.LocalPart != "" && !localPart.MatchString(m.LocalPart) {
		problems.Add("local_part", fmt.Sprintf("%q cannot stand before the @ of an address", m.LocalPart), "use letters, digits, dots, dashes and underscores, without the domain")
	}
	return m, problems.Err()
}

// Name is what stands before the @ or the +, in lower case.
func (m Mailbox) Name(workspace string) string {
	if m.Workspaced {
		return strings.ToLower(workspace + "-" + m.LocalPart)
	}
	return strings.ToLower(m.LocalPart)
}

// Split reads an address like orders+shop=eu&day=1@example.com. Any domain will do.
func Split(address string) (name string, extra map[string]string) {
	if at := strings.LastIndexByte(address, '@'); at >= 0 {
		address = address[:at]
	}
	name, rest, _ := strings.Cut(address, "+")
	extra = map[string]string{}
	for _, pair := range strings.FieldsFunc(rest, func(r rune) bool { return r == '&' || r == '+' }) {
		key, value, _ := strings.Cut(pair, "=")
		if unescaped, err := url.PathUnescape(value); err == nil {
			value = unescaped
		}
		extra[key] = value
	}
	return strings.ToLower(name), extra
}
