package httpapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/webhook"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers/gcp"
)

const pubsubRoute = "POST /api/gcp/w/{workspace}/{trigger...}"

// subscription is kept from one push to the next, because it holds Google's certificates.
type subscription struct {
	*gcp.Broker
	// settings are the trigger file and the resource that it was made from.
	settings []byte
}

// servePush answers with success only once the message is durable, since Pub/Sub takes that as the acknowledgement.
func (s *Server) servePush(w http.ResponseWriter, r *http.Request) error {
	d, err := s.CurrentOrEmpty(r.Context())
	if err != nil {
		return err
	}
	t, file := d.Trigger(r.PathValue("trigger")+".gcp"), gcp.Trigger{}
	if t != nil {
		file, _ = gcp.Parse(t.Spec) // A file with a fault is not deployed.
	}
	if file.Delivery != "push" || !t.Enabled || r.PathValue("workspace") != s.Storage.Settings.Workspace {
		return diagnostic.NotFound.Errorf("no Pub/Sub push trigger takes %s", r.URL.EscapedPath())
	}
	if !file.Push.Authenticate {
		moveTokenToHeader(r)
		if r, err = s.admit(r); err != nil {
			return err
		}
		if err := require(r.Context(), api.ScopeWebhook(t.Script)); err != nil {
			return err
		}
	} else if err := s.limitRate(r, addressOf(r)); err != nil {
		return err
	}
	r.Header.Del(ProxyHeader)
	var mask secrets.Mask
	broker, err := s.subscriptionOf(r.Context(), values.View{Store: s.Values, Deployment: d, Mask: &mask}, t)
	if err != nil {
		return s.pushUnavailable(t, mask.Text(err.Error()))
	}
	r.Body = io.NopCloser(spooled(r, webhook.BodyLimit))
	record, err := broker.Accept(r)
	switch {
	case isRefusal(err):
		return err
	case errors.Is(err, gcp.ErrUnauthenticated):
		return diagnostic.Unauthenticated.Wrap(err)
	case errors.Is(err, gcp.ErrMalformed):
		return diagnostic.InvalidArgument.Wrap(err)
	case err != nil:
		return s.pushUnavailable(t, mask.Text(err.Error()))
	}
	if err := s.SubmitRecord(r.Context(), *t, record); err != nil {
		return err
	}
	faults.Pass(faults.BeforeAck)
	w.WriteHeader(http.StatusNoContent)
	_ = http.NewResponseController(w).Flush()
	faults.Pass(faults.AfterAck)
	return nil
}

// pushUnavailable tells the log the cause, and not the sender, who may have proved nothing yet.
func (s *Server) pushUnavailable(t *deploy.Trigger, cause string) error {
	s.Logger.Warn(t.File + ": " + cause)
	return diagnostic.Unavailable.New("the trigger cannot take messages now; the server's log says why")
}

func (s *Server) subscriptionOf(ctx context.Context, view values.View, t *deploy.Trigger) (*gcp.Broker, error) {
	resource, err := view.Resource(ctx, t.Resource)
	if err != nil {
		return nil, err
	}
	spec, err := view.Resolve(ctx, t.Spec)
	if err != nil {
		return nil, err
	}
	settings := slices.Concat(spec, resource)
	if kept, found := s.subscriptions.Load(t.Name); found && bytes.Equal(kept.(subscription).settings, settings) {
		return kept.(subscription).Broker, nil
	}
	file, err := gcp.Parse(spec)
	if err != nil {
		return nil, err
	}
	broker, err := gcp.New(t.Name, file, resource)
	if err == nil {
		s.subscriptions.Store(t.Name, subscription{broker, settings})
	}
	return broker, err
}
