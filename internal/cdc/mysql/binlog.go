package mysql

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/millrace/millrace/internal/sql/mysqlclient"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// heartbeatEvery is how often a quiet server sends something. It also learns by this that its reader has gone.
	heartbeatEvery = 2 * time.Second
	// silenceTimeout allows for a server that is searching a large file for the first transaction.
	silenceTimeout = 2 * time.Minute
	// firstOffset is where a binlog file's events begin.
	firstOffset = 4
)

// binlog is a connection on which the server sends its binary log.
//
// The library's own syncer is not used, because it registers as a replica, and as it closes it kills
// its connection by number, which after a restart of the server may be another's.
type binlog struct {
	*conn
	parser      *replication.BinlogParser
	hasChecksum bool
	// undecoded holds the rows of the events that the parser has just read.
	undecoded [][]byte
}

// event is one of the binlog's. body is all of a table map, or the rows of a rows event, which are decoded only if they are needed.
type event struct {
	header *replication.EventHeader
	replication.Event
	body []byte
}

// openBinlog asks for the transactions that a position lacks.
func openBinlog(ctx context.Context, r *mysqlclient.Resource, from gtidSet) (*binlog, error) {
	return dump(ctx, r, func(c *conn) ([]byte, error) {
		if c.mariaDB {
			return dumpFileCommand(""), c.exec("SET @slave_gtid_strict_mode = 1, @slave_connect_state = " + quoteString(from.String()))
		}
		set := from.Encode()
		command := binary.LittleEndian.AppendUint32([]byte{mysql.COM_BINLOG_DUMP_GTID, 0, 0}, newServerID())
		command = binary.LittleEndian.AppendUint32(command, 0) // The length of a file's name.
		command = binary.LittleEndian.AppendUint64(command, firstOffset)
		return append(binary.LittleEndian.AppendUint32(command, uint32(len(set))), set...), nil
	})
}

// openFile asks for the binlog from the start of one of its files.
func openFile(ctx context.Context, r *mysqlclient.Resource, file string) (*binlog, error) {
	return dump(ctx, r, func(*conn) ([]byte, error) { return dumpFileCommand(file), nil })
}

// fileCreated gives the time at which the server began one of its files, in seconds.
func fileCreated(ctx context.Context, r *mysqlclient.Resource, file string) (uint32, error) {
	b, err := openFile(ctx, r, file)
	if err != nil {
		return 0, err
	}
	defer b.close()
	for {
		events, err := b.read(nil)
		if err != nil {
			return 0, err
		}
		if first := events[0].header; first.EventType == replication.FORMAT_DESCRIPTION_EVENT {
			return first.Timestamp, nil
		}
	}
}

func dumpFileCommand(file string) []byte {
	command := append(binary.LittleEndian.AppendUint32([]byte{mysql.COM_BINLOG_DUMP}, firstOffset), 0, 0)
	return append(binary.LittleEndian.AppendUint32(command, newServerID()), file...)
}

// newServerID is far above those that people choose, since the server disconnects any other reader that has the same.
func newServerID() uint32 { return math.MaxUint32 - rand.Uint32N(1<<30) } //nolint:gosec // It needs no secrecy.

func dump(ctx context.Context, r *mysqlclient.Resource, request func(*conn) ([]byte, error)) (*binlog, error) {
	c, err := connect(ctx, r)
	if err != nil {
		return nil, err
	}
	b := &binlog{conn: c, parser: replication.NewBinlogParser()}
	if c.mariaDB {
		b.parser.SetFlavor(mysql.MariaDBFlavor)
	}
	b.parser.SetVerifyChecksum(true)
	b.parser.SetRenderJSONAsMySQLText(true)
	b.parser.SetRowsEventDecodeFunc(func(e *replication.RowsEvent, data []byte) error {
		start, err := e.DecodeHeader(data)
		b.undecoded = append(b.undecoded, data[start:])
		return err
	})
	// The first two say that checksums are understood, and the third that MariaDB's GTIDs are.
	err = c.exec(fmt.Sprintf(`SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', @mariadb_slave_capability = 4,
		@master_heartbeat_period = %d, @source_heartbeat_period = %[1]d`, heartbeatEvery))
	var command []byte
	if err == nil {
		command, err = request(c)
	}
	if c.ResetSequence(); err == nil {
		const packetHeader = 4
		err = c.WritePacket(append(make([]byte, packetHeader), command...))
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return b, nil
}

func (b *binlog) close() {
	b.release()
	_ = b.Close()
	b.parser.Close()
}

// read appends the next event, or those that a compressed transaction holds.
func (b *binlog) read(events []event) ([]event, error) {
	if b.BufferedPacketSize() < 0 {
		if err := b.SetReadDeadline(time.Now().Add(silenceTimeout)); err != nil {
			return nil, err
		}
	}
	packet, err := b.ReadPacket()
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the binlog: %w", err)
	case len(packet) > 0 && packet[0] == mysql.ERR_HEADER:
		// MariaDB refuses a user who lacks the grant as if the password were wrong.
		if err = b.HandleErrorPacket(packet); hasCode(err, mysql.ER_ACCESS_DENIED_ERROR) {
			return nil, diagnostic.TriggerError.New("the resource's user may not read the binlog").WithFix(replicationGrants)
		} else if hasCode(err, mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG) && !strings.Contains(err.Error(), "same server_") {
			return nil, gapError("the server cannot send the rest of its binlog (" + refusalOf(err).Message + ")")
		}
		return nil, err
	case len(packet) == 0 || packet[0] != mysql.OK_HEADER:
		return nil, errors.New("the server has ended the stream")
	}
	parsed, err := b.parser.Parse(packet[1:])
	if err != nil {
		return nil, fmt.Errorf("read the binlog: %w", err)
	}
	inner, checksum := []*replication.BinlogEvent{parsed}, 0
	switch e := parsed.Event.(type) {
	case *replication.FormatDescriptionEvent:
		b.hasChecksum = e.ChecksumAlgorithm == replication.BINLOG_CHECKSUM_ALG_CRC32
	case *replication.TransactionPayloadEvent:
		inner = e.Events
	case *replication.TableMapEvent:
		if b.hasChecksum {
			checksum = replication.BinlogChecksumLength
		}
	}
	undecoded := b.undecoded
	for _, one := range inner {
		body := one.RawData[replication.EventHeaderSize : len(one.RawData)-checksum]
		if _, isRows := one.Event.(*replication.RowsEvent); isRows {
			body, undecoded = undecoded[0], undecoded[1:]
		}
		events = append(events, event{one.Header, one.Event, body})
	}
	clear(b.undecoded)
	b.undecoded = b.undecoded[:0]
	return events, nil
}
