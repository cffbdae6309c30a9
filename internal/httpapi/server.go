// Package httpapi is the HTTP API that the commands use, locally and in a fleet.
// It authenticates and limits requests, and passes each to an operation. Any dispatcher can serve it.
package httpapi

import (
	"encoding/json"
	"io"
	"net/http"
	"sync"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/operations"
	"github.com/millrace/millrace/internal/httpapi/access"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// bodyLimit allows for a whole workspace in base64.
const bodyLimit = 256 << 20

// Server is the API of one workspace.
type Server struct {
	operations.Service
	Logger *zap.Logger
	// Token may do everything. Without one, the server is open to this machine, and Tokens do not count.
	Token  string
	Tokens *access.Tokens

	throttle  throttle
	inFlight  *admission
	admitOnce sync.Once

	// subscriptions holds those of push triggers, by name.
	subscriptions sync.Map
}

// WriteError sends the refusal that answers err.
func WriteError(w http.ResponseWriter, err error) {
	status, refusal := api.NewRefusal(err)
	writeJSON(w, status, refusal)
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
}

func readJSON[T any](r *http.Request) (T, error) {
	return readJSONWithin[T](r, bodyLimit, "send bulk data as an upload")
}

func readJSONWithin[T any](r *http.Request, limit int64, fix string) (body T, err error) {
	if reservationOf(r.Context()).hasSlot {
		defer dropBody(r)
	}
	var text []byte
	if r.ContentLength <= limit {
		text, err = io.ReadAll(spooled(r, limit))
	}
	if r.ContentLength > limit || int64(len(text)) > limit {
		return body, operations.TooLarge("the request's body", limit, fix)
	} else if err == nil {
		err = json.Unmarshal(text, &body)
	}
	if err != nil && !isRefusal(err) {
		err = diagnostic.InvalidArgument.Errorf("the request's body: %w", err)
	}
	return body, err
}
