package test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/testenv"
)

// This has what only Postgres does, such as TOAST values and confirming a position. The suite for every kind of database has the rest.
func TestMirrorsEndEqualToTheirSourceHoweverOftenCaptureIsKilled(t *testing.T) {
	t.Parallel()
	seeds, kills := uint64(1), 8
	if testenv.Long() {
		seeds, kills = 5, 30
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { killCaptureRepeatedly(t, seed, kills) })
	}
}

func killCaptureRepeatedly(t *testing.T, seed uint64, kills int) {
	c := newCapture(t, `
		CREATE TABLE things (shop text, id int, n bigint, amount numeric(12,2), seen timestamp, tags int[], body text, raw bytea, PRIMARY KEY (shop, id));
		ALTER TABLE things ALTER body SET STORAGE EXTERNAL, ALTER raw SET STORAGE EXTERNAL;
		INSERT INTO things SELECT 'a', i, i, i / 4.0, NULL, ARRAY[i], repeat(md5(i::text), 100) FROM generate_series(0, 39) i;
		CREATE TABLE entries (id serial PRIMARY KEY, n int); INSERT INTO entries (n) SELECT generate_series(1, 2000)`,
		captured("things", "things", "key=shop,id", "FROM trigger_events"),
		captured("versions", "things", "key=shop,id history", "FROM trigger_events"),
		captured("even", "entries", "key=id", "FROM trigger_events WHERE n % 2 = 0"))
	writing, stopWriting := context.WithCancel(t.Context())
	defer stopWriting()
	var writers errgroup.Group
	for i := range uint64(2) {
		conn := c.connect()
		writers.Go(func() error { return writeAtRandom(writing, conn, rand.New(rand.NewPCG(seed, i+1))) })
	}

	random := rand.New(rand.NewPCG(seed, 0))
	points := []string{faults.BeforeHandOff, faults.AfterHandOff, faults.BeforeAck, faults.AfterAck}
	for range kills {
		if random.IntN(3) == 0 {
			c.launchDev(fmt.Sprintf("%s=%s:%d", faults.Variable, points[random.IntN(len(points))], random.IntN(20)))
			c.dev.expectExit(-1)
		} else {
			c.launchDev()
			c.dev.awaitOutput(" succeeded")
			time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
			c.dev.kill()
		}
	}
	stopWriting()
	noError(t, writers.Wait())

	c.serveDev()
	const values = `SELECT concat_ws('|', shop, id, coalesce(n::text, '-'), coalesce(amount::text, '-'), coalesce(seen::text, '-'),
		coalesce(array_to_string(tags, '+'), '-'), coalesce(md5(body), '-'), coalesce(md5(raw), '-')) FROM %s ORDER BY shop, id`
	const digest = "SELECT count(*), md5(string_agg(id || ':' || n, ' ' ORDER BY id)) FROM "
	c.awaitSame(fmt.Sprintf(values, "things"))
	c.awaitRows(fmt.Sprintf(values, "versions_current"), c.sourceRows(fmt.Sprintf(values, "things")))
	c.awaitRows(digest+"even", c.sourceRows(digest+"entries WHERE n % 2 = 0"))
	c.expectRows("SELECT count(*) FROM (FROM versions QUALIFY coalesce(valid_to, 'infinity') > lead(valid_from) OVER (PARTITION BY shop, id ORDER BY valid_from, valid_to))", "0")
	c.db.expect(slotNames, "lake")
}

// writeAtRandom commits transactions until the context ends. Those that clash with another's are lost, as a user's would be.
func writeAtRandom(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
	if _, err := conn.Exec(ctx, "SET deadlock_timeout = '20ms'"); err != nil {
		return err
	}
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		statements := make([]string, 1+random.IntN(6))
		for i := range statements {
			statements[i] = randomChange(random)
		}
		if random.IntN(10) == 0 {
			statements = append(append([]string{"BEGIN"}, statements...), "ROLLBACK")
		}
		_, err := conn.Exec(context.WithoutCancel(ctx), strings.Join(statements, "; "))
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && (refusal.Code == "23505" || refusal.Code == "40P01") {
			_, err = conn.Exec(context.WithoutCancel(ctx), "ROLLBACK")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func randomChange(random *rand.Rand) string {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	key := func() string { return fmt.Sprintf("%s, %d", pick("'a'", "'b'"), random.IntN(40)) }
	n := random.IntN(1_000_000)
	body := pick("NULL", "''", fmt.Sprintf(`'"%d\'`, n), fmt.Sprintf("repeat(md5('%d'), 100)", n), fmt.Sprintf("repeat('é%d', 1000)", n))
	raw := pick("NULL", fmt.Sprintf("decode(repeat(md5('%d'), 200), 'hex')", n))
	switch choice := random.IntN(400); {
	case choice == 0:
		return "TRUNCATE things"
	case choice < 100:
		return fmt.Sprintf("INSERT INTO things VALUES (%s, %d, %[2]d / 100.0, '2026-01-01'::timestamp + '%[2]d ms', ARRAY[%[2]d, 1], %s, %s) ON CONFLICT DO NOTHING", key(), n, body, raw)
	case choice < 160:
		return fmt.Sprintf("UPDATE things SET n = %s WHERE id %% 20 = %d", pick("NULL", "n + 1", fmt.Sprint(n)), n%20)
	case choice < 200:
		return fmt.Sprintf("UPDATE things SET %s WHERE (shop, id) = (%s)", pick("body = "+body, "raw = "+raw), key())
	case choice < 280:
		return fmt.Sprintf("UPDATE things SET (shop, id) = (%s) WHERE (shop, id) = (%s) AND NOT EXISTS (SELECT FROM things WHERE (shop, id) = (%[1]s))", key(), key())
	case choice < 330:
		return fmt.Sprintf("DELETE FROM things WHERE (shop, id) = (%s)", key())
	}
	return pick(fmt.Sprintf("INSERT INTO entries (n) VALUES (%d), (0)", n), fmt.Sprintf("UPDATE entries SET n = n + 1 WHERE id = %d", n%200), fmt.Sprintf("DELETE FROM entries WHERE id = %d", n%2000))
}
