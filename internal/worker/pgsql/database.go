package pgsql

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

const (
	connectTimeout = 15 * time.Second
	closeTimeout   = 2 * time.Second
)

var roleLine = regexp.MustCompile(`(?m)^-- role (\S+)\s*$`)

func connect(ctx context.Context, request Request, statements []sqltext.Statement) (*session, error) {
	address := request.URL
	if request.Resource != nil {
		address = request.Resource.URL()
	}
	parsed, err := pgclient.Parse(address)
	if err == nil && request.Resource != nil {
		err = request.Resource.Configure(&parsed.Config)
	}
	if err != nil {
		return nil, err
	}
	s, config, settings := &session{}, &parsed.Config, map[string]string{}
	config.ConnectTimeout = connectTimeout
	config.RuntimeParams["timezone"], config.RuntimeParams["datestyle"] = "UTC", "ISO"
	if request.Schema != "" {
		settings["search_path"] = sqltext.QuoteName(request.Schema)
	}
	if len(statements) > 0 {
		if role := roleLine.FindStringSubmatch(request.SQL[:statements[0].Offset]); role != nil {
			settings["role"] = role[1]
		}
	}
	if request.Log != nil {
		config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
			if s.isOwnNotice(notice) {
				return
			}
			_, _ = request.Log.Write([]byte(strings.TrimSpace(notice.Severity+": "+notice.Message+"\n"+notice.Detail) + "\n"))
		}
	}
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler { return &canceller{conn: conn} }
	var accepted bool
	if s.conn, accepted, err = pgclient.ConnectWith(ctx, config, settings); err != nil {
		return nil, err
	}
	if err := s.start(ctx, settings, accepted); err != nil {
		s.close(ctx)
		return nil, err
	}
	return s, nil
}
