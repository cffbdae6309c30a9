package mysql

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/sql/mysqlclient"
)

const (
	// pieceSize is how much of a transaction is held back, in case the rest rolls it back.
	pieceSize = 4 << 20
	// mariaDBPreparesXA is a flag of MariaDB's GTID event.
	mariaDBPreparesXA = 64
)

// transaction is a committed transaction, or one piece of a large one. It has only table maps, rows and statements.
type transaction struct {
	id     gtid
	at     time.Time
	events []event
	// continues is set for every piece but the last.
	continues bool
	// rolledBack says that some rows of the earlier pieces do not count.
	rolledBack bool
	// unknownXA names the XA transaction that it commits, if the rows of that have not been found.
	unknownXA string
	// end is set for the last piece.
	end location
}

// location is a place in one server's binlog. A file that has the same name after a reset was made at another time.
type location struct {
	File    string `json:"file"`
	Created uint32 `json:"created"`
	Offset  uint64 `json:"offset"`
}

// transactionReader groups the binlog's events. The rows of an XA transaction are logged as it is prepared, and given as it commits.
type transactionReader struct {
	*binlog
	position gtidSet
	at       location
	queue    []event
	// prepared holds the rows of XA transactions, by xid.
	prepared map[string][]event

	open *transaction
	size int
	// inGroup is set between BEGIN and COMMIT. Any other statement is a whole transaction.
	inGroup, isXA bool
	// isSplit is set once a piece of the open transaction has been given out.
	isSplit bool
	xid     string
	// savepoints has the number of the open piece's events at each.
	savepoints map[string]int
}

func newTransactionReader(b *binlog, from gtidSet) *transactionReader {
	return &transactionReader{binlog: b, position: from.clone(), prepared: map[string][]event{}, savepoints: map[string]int{}}
}

// readTransactions sends what follows a position, until the context ends. The channel is closed after failure has been set.
func readTransactions(ctx context.Context, r *mysqlclient.Resource, from gtidSet, failure *error) <-chan *transaction {
	const readAhead = 16
	pieces := make(chan *transaction, readAhead)
	reader := newTransactionReader(nil, from)
	go func() {
		defer close(pieces)
		defer func() {
			// The library trusts the lengths in an event.
			if cause := recover(); cause != nil {
				*failure = fmt.Errorf("the server sent an event that cannot be read: %v", cause)
			}
		}()
		if reader.binlog, *failure = openBinlog(ctx, r, reader.position); *failure == nil {
			defer reader.close()
			*failure = reader.send(ctx, pieces)
		}
	}()
	return pieces
}

func (r *transactionReader) send(ctx context.Context, pieces chan<- *transaction) error {
	for {
		piece, err := r.next()
		if err == nil && piece.unknownXA != "" {
			err = r.findPrepared(ctx, piece)
		}
		if err != nil {
			return err
		}
		select {
		case pieces <- piece:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// next gives the next piece.
func (r *transactionReader) next() (_ *transaction, err error) {
	for {
		if len(r.queue) == 0 {
			if r.queue, err = r.read(nil); err != nil {
				return nil, err
			}
			continue
		}
		e := r.queue[0]
		r.queue = r.queue[1:]
		ended, err := r.take(e)
		switch piece := r.open; {
		case err != nil:
			return nil, err
		case ended:
			r.position.add(piece.id)
			r.open, r.at.Offset = nil, uint64(e.header.LogPos)
			piece.end = r.at
			return piece, nil
		case piece != nil && r.size >= pieceSize && !r.isXA:
			r.open, r.size, r.isSplit, piece.continues = &transaction{id: piece.id, at: piece.at}, 0, true, true
			clear(r.savepoints)
			return piece, nil
		}
	}
}

// take adds an event to the open transaction, and reports whether it ends that.
func (r *transactionReader) take(e event) (ended bool, err error) {
	switch parsed := e.Event.(type) {
	case *replication.RotateEvent:
		r.at = location{File: string(parsed.NextLogName)}
	case *replication.FormatDescriptionEvent:
		r.at.Created = e.header.Timestamp
	case *replication.GTIDEvent:
		if e.header.EventType == replication.ANONYMOUS_GTID_EVENT {
			return false, gapError("the binlog has a transaction with no GTID, from a time when gtid_mode was not ON")
		}
		return false, r.begin(gtid{server: uuid.UUID(parsed.SID), number: parsed.GNO}, parsed.OriginalCommitTime(), e)
	case *replication.GtidTaggedLogEvent:
		return false, r.begin(gtid{server: uuid.UUID(parsed.SID), tag: parsed.Tag, number: parsed.GNO}, parsed.OriginalCommitTime(), e)
	case *replication.MariadbGTIDEvent:
		err := r.begin(gtid{mariaDB: parsed.GTID}, time.Time{}, e)
		r.inGroup, r.isXA = !parsed.IsStandalone(), parsed.Flags&mariaDBPreparesXA != 0
		return false, err
	case *replication.GenericEvent:
		switch e.header.EventType {
		case replication.INCIDENT_EVENT:
			return false, gapError("the server has noted in its binlog that it failed to log some changes")
		case replication.XA_PREPARE_LOG_EVENT:
			if onePhase := len(e.body) > 0 && e.body[0] != 0; r.open != nil && !onePhase {
				r.prepared[r.xid], r.open.events = r.open.events, nil
			}
			return r.open != nil, nil
		}
	case *replication.XIDEvent:
		return r.open != nil, nil
	case *replication.QueryEvent:
		return r.open != nil && r.takeQuery(e, parsed.Query), nil
	case *replication.ExecuteLoadQueryEvent:
		// It is a query with some more fields before its variables.
		const queryFields, ownFields = 13, 13
		query := &replication.QueryEvent{}
		if err := query.Decode(slices.Concat(e.body[:queryFields], e.body[queryFields+ownFields:])); err != nil {
			return false, err
		}
		return r.take(event{header: e.header, Event: query})
	case *replication.TableMapEvent, *replication.RowsEvent:
		if r.open == nil {
			return false, errors.New("the server sent rows that belong to no transaction")
		}
		r.open.events, r.size = append(r.open.events, e), r.size+len(e.body)
	}
	return false, nil
}

func (r *transactionReader) begin(id gtid, committed time.Time, e event) error {
	if r.open != nil {
		return gapError(fmt.Sprintf("a transaction in %s is cut short", r.at.File))
	} else if r.mariaDB && r.position.has(id) {
		return gapError(fmt.Sprintf("the transaction %s is out of order, as happens when two servers write to one domain without gtid_strict_mode", &id.mariaDB))
	}
	r.open = &transaction{id: id, at: cmp.Or(committed, time.Unix(int64(e.header.Timestamp), 0))}
	r.size, r.inGroup, r.isXA, r.isSplit = 0, false, false, false
	clear(r.savepoints)
	return nil
}

// takeQuery knows the statements that mark transactions by the one way in which the server spells each.
func (r *transactionReader) takeQuery(e event, query []byte) (ended bool) {
	after := func(prefix string) (string, bool) {
		rest, ok := bytes.CutPrefix(query, []byte(prefix))
		if !ok {
			return "", false
		}
		return strings.ToLower(string(rest)), true
	}
	open := r.open
	switch string(query) {
	case "BEGIN":
		r.inGroup = true
		return false
	case "ROLLBACK":
		r.rollBack(0, !r.isSplit)
		return true
	case "COMMIT":
		return true
	}
	if _, ok := after("XA START "); ok {
		r.inGroup, r.isXA = true, true
	} else if xid, ok := after("XA END "); ok {
		r.xid = xid
	} else if xid, ok := after("XA COMMIT "); ok {
		if open.events, ok = r.prepared[xid]; !ok {
			open.unknownXA = xid
		}
		delete(r.prepared, xid)
		return true
	} else if xid, ok := after("XA ROLLBACK "); ok {
		delete(r.prepared, xid)
		return true
	} else if name, ok := after("SAVEPOINT "); ok {
		r.savepoints[name] = len(open.events)
	} else if name, ok := after("ROLLBACK TO "); ok {
		kept, inPiece := r.savepoints[name]
		r.rollBack(kept, inPiece)
	} else {
		open.events, r.size = append(open.events, e), r.size+len(query)
	}
	return !r.inGroup
}

// rollBack drops rows that were logged and then undone. The server leaves those in the binlog if
// the transaction has also done something that cannot be undone, such as writing to a MyISAM table.
func (r *transactionReader) rollBack(kept int, inPiece bool) {
	undone := slices.DeleteFunc(r.open.events[kept:], func(e event) bool {
		_, isRows := e.Event.(*replication.RowsEvent)
		return isRows
	})
	r.open.events = r.open.events[:kept+len(undone)]
	r.open.rolledBack = r.open.rolledBack || !inPiece
	for name, n := range r.savepoints {
		r.savepoints[name] = min(n, len(r.open.events))
	}
}

// findPrepared gives a commit the rows of an XA transaction that was prepared before the stream began. It goes back one file at a time.
func (r *transactionReader) findPrepared(ctx context.Context, commit *transaction) error {
	c, err := connect(ctx, r.resource)
	if err != nil {
		return err
	}
	files, err := c.binlogFiles()
	c.close()
	i := slices.IndexFunc(files, func(f location) bool { return f.File == commit.end.File })
	for ; err == nil && i >= 0 && commit.unknownXA != ""; i-- {
		err = r.searchFile(ctx, files[i].File, commit)
	}
	return err
}

func (r *transactionReader) searchFile(ctx context.Context, file string, commit *transaction) error {
	b, err := openFile(ctx, r.resource, file)
	if err != nil {
		return err
	}
	defer b.close()
	none, _ := parseGTIDs(r.mariaDB, "")
	for earlier := newTransactionReader(b, none); ; {
		piece, err := earlier.next()
		switch {
		case err != nil:
			return err
		case piece.id == commit.id:
			commit.events, commit.unknownXA = piece.events, piece.unknownXA
			return nil
		case earlier.at.File != file:
			if events, found := earlier.prepared[commit.unknownXA]; found {
				commit.events, commit.unknownXA = events, ""
			}
			return nil
		}
	}
}
