package api

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Refusal is the body of every answer that is not a success.
type Refusal struct {
	// Text is the cause and the fix, as a terminal shows them.
	Text     string            `json:"error"`
	Code     diagnostic.Code   `json:"code"`
	Fix      string            `json:"fix,omitempty"`
	Action   diagnostic.Action `json:"action,omitzero"`
	Problems diagnostic.List   `json:"problems,omitempty"`
}

// statuses holds, for each HTTP status, its general code, and then the specific codes that it answers.
var statuses = map[int][]diagnostic.Code{
	http.StatusBadRequest:            {diagnostic.InvalidArgument, diagnostic.MalformedBody},
	http.StatusUnauthorized:          {diagnostic.Unauthenticated, diagnostic.BadCredentials},
	http.StatusForbidden:             {diagnostic.PermissionDenied},
	http.StatusNotFound:              {diagnostic.NotFound, diagnostic.RunNotFound},
	http.StatusMethodNotAllowed:      {diagnostic.MethodNotAllowed},
	http.StatusRequestTimeout:        {diagnostic.Timeout},
	http.StatusConflict:              {diagnostic.Conflict, diagnostic.NoSecretKey, diagnostic.Orphans},
	http.StatusPreconditionFailed:    {diagnostic.PreconditionFailed},
	http.StatusRequestEntityTooLarge: {diagnostic.LimitExceeded, diagnostic.BodyTooLarge},
	http.StatusUnprocessableEntity:   {diagnostic.Unprocessable},
	http.StatusTooManyRequests:       {diagnostic.RateLimited, diagnostic.Backpressure},
	http.StatusServiceUnavailable:    {diagnostic.Unavailable, diagnostic.TriggerPaused, diagnostic.NoLeader, diagnostic.DiskFull},
}

// AsHTTPError returns the first diagnostic in err's chain that has the general code of an HTTP status.
func AsHTTPError(err error) (*diagnostic.Diagnostic, bool) {
	var general []diagnostic.Code
	for _, codes := range statuses {
		general = append(general, codes[0])
	}
	return diagnostic.As(err, general...)
}

// NewRefusal gives the status and the body that answer err. A general code wins over what wraps it: a body that
// is cut off at a limit is not malformed.
func NewRefusal(err error) (int, Refusal) {
	if general, ok := AsHTTPError(err); ok {
		err = general
	}
	d := diagnostic.From(err, diagnostic.Internal)
	refusal := Refusal{Text: d.Error(), Code: d.Code, Fix: d.Fix, Action: d.Action}
	refusal.Problems, _ = errors.AsType[diagnostic.List](err)
	for status, codes := range statuses {
		if slices.Contains(codes, d.Code) {
			return status, refusal
		}
	}
	if errors.Is(err, diagnostic.Refused) {
		return http.StatusConflict, refusal
	}
	return http.StatusInternalServerError, refusal
}

// Err undoes NewRefusal. The error matches its own code, the general code of the status, and diagnostic.Refused.
// It wraps the problems.
func (r Refusal) Err(status int) error {
	general := diagnostic.Internal
	if codes, ok := statuses[status]; ok {
		general = codes[0]
	} else if status > http.StatusNotImplemented {
		general = diagnostic.Unavailable
	}
	d := cmp.Or(r.Code, general).New(strings.TrimSuffix(r.Text, diagnostic.Text("", r.Fix)))
	d.Fix, d.Action = r.Fix, r.Action
	return d.WithCause(errors.Join(general, diagnostic.Refused, r.Problems))
}
