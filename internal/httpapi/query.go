package httpapi

import (
	"net/http"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/worker/scriptapi"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// answerTimeout keeps a client that does not read its rows from holding an engine's turn for good.
const answerTimeout = 5 * time.Minute

func (s *Server) query(r *http.Request) (any, error) {
	query, err := readJSON[api.QueryRequest](r)
	if err == nil && query.Write {
		if err = require(r.Context(), api.ScopeDeploy); err == nil {
			err = s.own(r.Context())
		}
	}
	if err != nil {
		return nil, err
	} else if len(query.SQL) > deploy.MaxScriptBytes {
		return nil, tooLarge("the query", deploy.MaxScriptBytes, "keep its data in an object, and read that")
	}
	d, err := s.currentOrEmpty(r.Context())
	if err != nil {
		return nil, err
	}
	return s.runQuery(r, d, s.requestFor(d, query), query)
}

func (s *Server) requestFor(d *deploy.Deployment, query api.QueryRequest) engine.Request {
	request := engine.Request{File: "query", SQL: query.SQL, ReadOnly: !query.Write, Prelude: d.Prelude(nil, query.SQL)}
	if _, configured := s.Storage.Settings.Lakes[settings.DefaultLake]; configured {
		request.UseLake = settings.DefaultLake
	}
	return request
}

// runQuery is for an endpoint that is inQueryTurn.
func (s *Server) runQuery(r *http.Request, d *deploy.Deployment, request engine.Request, query api.QueryRequest) (any, error) {
	ctx, engines, t := r.Context(), s.Confined, ticketOf(r.Context())
	defer func() { _ = t.control.SetWriteDeadline(time.Now().Add(answerTimeout)) }()
	request.RunID, request.Attempt, request.Collect, request.Dialect = uuid.NewString(), 1, "last_statement_all_rows", engine.ExactJSON
	if query.Limit > 0 {
		// One more shows whether there are more.
		request.Limit = query.Limit + 1
	}
	if request.NoNewLakes = s.Host != nil && !s.Host.Owns(); request.NoNewLakes && request.UseLake != "" {
		created := false
		err := s.Engines.ReadCatalog(ctx, request.UseLake, func(*lake.Catalog) error { created = true; return nil })
		if err == nil && !created {
			request.UseLake = ""
		}
	}
	switch {
	case s.Host != nil && !s.isOpenTo(r):
		request.Dir, engines = query.Dir, s.Engines
	case s.Host != nil && !request.NoNewLakes:
		// A confined engine cannot create a lake.
		for name := range s.Storage.Settings.Lakes {
			_ = s.Engines.EnsureLake(ctx, name) // A query that names it gets the reason.
		}
	}
	var subscribed func(assets.Asset) bool
	if query.Write {
		subscribed = d.Subscriptions()
	}
	session := s.ScriptAPI.Open(ctx, scriptapi.Scope{Objects: s.Storage.Open(subscribed)})
	request.Objects = engine.Objects{Endpoint: s.ScriptAPI.Address(), AccessKey: session.Token}
	request.Resource = values.View{Store: s.Values, Deployment: d}.Resource

	closeSession := sync.OnceFunc(session.Close)
	defer closeSession()

	var result engine.Result
	var err error
	if query.Write {
		result, err = s.writeByHand(ctx, engines, request, nil, func() []jobs.Version {
			closeSession()
			return session.Objects.Pending()
		})
	} else {
		result, err = engines.Run(ctx, request)
	}
	if err != nil {
		return nil, refuseFailure(err)
	}
	return inFormat(api.QueryResult{Columns: result.Columns, Rows: result.Value, Notes: result.Notes}, query)
}

// refuseFailure tells a fault of the request from one of the server.
func refuseFailure(err error) error {
	if _, is := jobs.AsFailure(err); is {
		return diagnostic.Unprocessable.Wrap(err)
	}
	return err
}
