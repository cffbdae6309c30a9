package ownership

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
)

const (
	leasePrefix = "lease."
	fleetHolder = "a fleet"
	// LeaseTTL is how long a holder that was killed keeps the others waiting.
	LeaseTTL = 15 * time.Second
	// RenewEvery leaves room for one renewal to fail.
	RenewEvery = LeaseTTL / 3
	// clockSkew is how far the clocks of two holders may differ.
	clockSkew = 3 * time.Second
	leasePoll = 500 * time.Millisecond
)

// Lease says, in the storage, that a program is writing the workspace. Programs with different event logs share nothing else.
//
// Not every storage has conditional writes. So each program writes an object of its own and then lists them all:
// of two that overlap, at least one sees the other, and gives way.
type Lease struct {
	Folder storage.Folder
	ID     string
	// Holder describes the program to those that wait.
	Holder string

	until     atomic.Int64
	nonce     []byte
	nonceFile string
}

// CheckoutLease is the lease of a workspace on this machine, whose lock the caller holds. Its id has a random part, since cloned machines
// agree in all else. That part is kept in a file until the release, so that after a kill the next command can reuse the lease at once.
func CheckoutLease(s *settings.Settings, folder storage.Folder) *Lease {
	host, _ := os.Hostname()
	l := &Lease{Folder: folder, Holder: fmt.Sprintf("the checkout %s on %s", filepath.Dir(s.StateDir), host), nonceFile: filepath.Join(s.StateDir, "lease")}
	if l.nonce, _ = os.ReadFile(l.nonceFile); len(l.nonce) == 0 {
		l.nonce = []byte(uuid.NewString())
	}
	sum := sha256.Sum256([]byte(l.Holder + inode(s.StateDir) + string(l.nonce)))
	l.ID = fmt.Sprintf("%x", sum[:12])
	return l
}

// FleetLease is shared by a fleet's leaders, which follow each other by the lease in NATS.
func FleetLease(folder storage.Folder) *Lease {
	return &Lease{Folder: folder, ID: "fleet", Holder: fleetHolder}
}

// OtherCheckout describes the other checkout that holds the lease, or is empty.
func (l *Lease) OtherCheckout(ctx context.Context) (string, error) {
	holder, err := l.otherHolder(ctx, true)
	if holder == fleetHolder {
		holder = ""
	}
	return holder, err
}

type leaseRecord struct {
	Format int       `json:"format"`
	Holder string    `json:"holder"`
	Until  time.Time `json:"until"`
}

// Acquire returns once no other program holds a lease. Until then it calls waiting, whose error ends the wait.
// With inherit, a lease of the same id is known to be that of a program which has ended.
func (l *Lease) Acquire(ctx context.Context, inherit bool, waiting func(holder string) error) error {
	for {
		holder, err := l.otherHolder(ctx, inherit)
		if err == nil && holder == "" {
			if l.nonceFile != "" {
				_ = os.WriteFile(l.nonceFile, l.nonce, 0o600) // Without it, the command after a kill only waits.
			}
			if err = l.Renew(ctx); err == nil {
				holder, err = l.otherHolder(ctx, true)
			}
			if err == nil && holder == "" {
				return nil
			}
			err = errors.Join(err, l.Release(ctx))
		}
		if err == nil {
			err = waiting(holder)
		}
		if err == nil {
			err = smithytime.SleepWithContext(ctx, leasePoll/2+rand.N(leasePoll))
		}
		if err != nil {
			return err
		}
	}
}

// otherHolder describes the holder of another lease that has not lapsed, if there is one.
func (l *Lease) otherHolder(ctx context.Context, skipOwn bool) (string, error) {
	found, err := l.Folder.List(ctx, leasePrefix)
	if err != nil {
		return "", err
	}
	for _, info := range found {
		if skipOwn && info.Key == leasePrefix+l.ID {
			continue
		}
		data, err := l.Folder.Get(ctx, info.Key)
		if errors.Is(err, storage.ErrNotFound) {
			continue
		}
		var record leaseRecord
		if err == nil {
			err = decode(data, l.Folder.Prefix+info.Key, &record)
		}
		if err != nil || time.Now().Before(record.Until) {
			return record.Holder, err
		}
	}
	return "", nil
}

// Renew writes the lease, whoever else has one.
func (l *Lease) Renew(ctx context.Context) error {
	until := time.Now().Add(LeaseTTL)
	err := l.Folder.WriteJSON(ctx, leasePrefix+l.ID, leaseRecord{Format: format, Holder: l.Holder, Until: until.UTC()})
	if err == nil {
		l.until.Store(until.UnixNano())
	}
	return err
}

// Held is false once another program may have taken the lease. It reads the wall clock, which goes on while a laptop sleeps.
func (l *Lease) Held() bool { return time.Now().Add(clockSkew).UnixNano() < l.until.Load() }

// Release lets the next program start at once.
func (l *Lease) Release(ctx context.Context) error {
	l.until.Store(0)
	err := l.Folder.Delete(ctx, leasePrefix+l.ID)
	if err == nil && l.nonceFile != "" {
		_ = os.Remove(l.nonceFile)
	}
	return err
}
