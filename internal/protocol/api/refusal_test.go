package api_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func TestARefusalReachesTheClientWithItsStatusCodeAndText(t *testing.T) {
	for _, c := range []struct {
		err    error
		status int
		code   diagnostic.Code
		text   string
	}{
		{io.EOF, 500, diagnostic.Internal, "EOF"},
		{leader.Refuse(io.EOF).Err(), 409, diagnostic.Refused, "EOF"},
		{leader.Refuse(diagnostic.RanSince.New("a").WithFix("b")).Err(), 409, diagnostic.RanSince, "a\n  fix: b"},
		{fmt.Errorf("a: %w", leader.Refuse(diagnostic.Backpressure.New("b")).Err()), 429, diagnostic.Backpressure, "a: b"},
		{diagnostic.MalformedBody.Errorf("a: %w", diagnostic.Timeout.New("b")), 408, diagnostic.Timeout, "b"},
	} {
		status, body := api.NewRefusal(c.err)
		if got := body.Err(status); status != c.status || !errors.Is(got, c.code) || got.Error() != c.text {
			t.Errorf("%v: got %d, %s and %q", c.err, status, body.Code, got)
		}
	}
}
