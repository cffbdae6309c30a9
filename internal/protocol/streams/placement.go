package streams

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// The server's codes for the refusals that say what it would accept instead.
const (
	codeNoMemory         jetstream.ErrorCode = 10028
	codeNotClustered     jetstream.ErrorCode = 10074
	codeMaxBytesRequired jetstream.ErrorCode = 10113
)

const (
	// streamBytes and bucketBytes are asked for only of an account that requires max_bytes, since a server reserves them.
	streamBytes = 256 << 20
	bucketBytes = 1 << 20
	// accountShares leaves most of a small account to the workspace's other streams, and to other workspaces.
	accountShares = 8

	// NATS 2.10 brought the metadata in which a log keeps its id.
	leastMajor, leastMinor = 2, 10
)

// placement is the part of a stream's configuration that depends on the servers and the account.
type placement struct {
	replicas int
	storage  jetstream.StorageType
	maxBytes int64
}

// createWithPlacement makes or updates a stream in the way that the servers accept. A stream that exists keeps its storage and its max_bytes.
func createWithPlacement[T any](ctx context.Context, js jetstream.JetStream, name string, storage jetstream.StorageType, wanted int64, create func(placement) (T, error)) (none T, err error) {
	p := placement{storage: storage}
	if p.replicas, err = replicas(js); err != nil {
		return none, err
	} else if err := checkVersion(js.Conn().ConnectedServerVersion()); err != nil {
		return none, err
	}
	if existing, err := js.Stream(ctx, name); err == nil {
		config := existing.CachedInfo().Config
		p.storage, p.maxBytes = config.Storage, config.MaxBytes
	} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return none, err
	}
	for {
		made, err := create(p)
		switch code := codeOf(err); {
		case code == codeNotClustered && p.replicas > 1:
			// A single server with a leaf-node remote gives itself a cluster's name.
			p.replicas = 1
		case code == codeNoMemory && p.storage == jetstream.MemoryStorage:
			// Hosted accounts often have no memory storage.
			p.storage, p.maxBytes = jetstream.FileStorage, 0
		case code == codeMaxBytesRequired && p.maxBytes <= 0:
			if p.maxBytes, err = p.shareOfAccount(ctx, js, wanted); err != nil {
				return none, err
			}
		default:
			return made, err
		}
	}
}

func codeOf(err error) jetstream.ErrorCode {
	if refusal, refused := errors.AsType[*jetstream.APIError](err); refused {
		return refusal.ErrorCode
	}
	return 0
}

// shareOfAccount is as much of wanted as the account's limits allow.
func (p placement) shareOfAccount(ctx context.Context, js jetstream.JetStream, wanted int64) (int64, error) {
	account, err := js.AccountInfo(ctx)
	if err != nil {
		return 0, err
	}
	// Without tiers, each replica counts against the account.
	limits, copies := account.Limits, int64(p.replicas)
	if tier, tiered := account.Tiers[fmt.Sprint("R", p.replicas)]; tiered {
		limits, copies = tier.Limits, 1
	}
	total, each := limits.MaxStore, limits.StoreMaxStreamBytes
	if p.storage == jetstream.MemoryStorage {
		total, each = limits.MaxMemory, limits.MemoryMaxStreamBytes
	}
	for _, limit := range []int64{total / copies / accountShares, each} {
		if limit > 0 {
			wanted = min(wanted, limit)
		}
	}
	return wanted, nil
}

func checkVersion(version string) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && (major < leastMajor || major == leastMajor && minor < leastMinor) {
		return diagnostic.InvalidSettings.Errorf("the NATS server is version %s, and Millrace needs %d.%d or later", version, leastMajor, leastMinor).WithFix("upgrade the server")
	}
	return nil
}

// OpenBucket makes or updates a bucket for a few small keys, with the replicas and the max_bytes that the servers call for.
func OpenBucket(ctx context.Context, js jetstream.JetStream, config jetstream.KeyValueConfig) (jetstream.KeyValue, error) {
	return createWithPlacement(ctx, js, "KV_"+config.Bucket, config.Storage, bucketBytes, func(p placement) (jetstream.KeyValue, error) {
		config.Replicas, config.Storage, config.MaxBytes = p.replicas, p.storage, p.maxBytes
		return js.CreateOrUpdateKeyValue(ctx, config)
	})
}

// Create makes a stream with the replicas, storage and max_bytes that the servers accept. create is CreateStream or CreateOrUpdateStream.
func Create(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig, create func(context.Context, jetstream.StreamConfig) (jetstream.Stream, error)) (jetstream.Stream, error) {
	return createWithPlacement(ctx, js, config.Name, config.Storage, streamBytes, func(p placement) (jetstream.Stream, error) {
		config.Replicas, config.Storage, config.MaxBytes = p.replicas, p.storage, p.maxBytes
		return create(ctx, config)
	})
}

// Grow doubles a stream's max_bytes. The log is trimmed only after an append, so a full one would stay so.
func Grow(ctx context.Context, js jetstream.JetStream, name string) error {
	stream, err := js.Stream(ctx, name)
	if err == nil {
		config := stream.CachedInfo().Config
		config.MaxBytes *= 2
		_, err = js.UpdateStream(ctx, config)
	}
	if err != nil {
		return diagnostic.InvalidSettings.Errorf("the stream %s is full, and its max_bytes cannot be raised: %w", name, err).WithFix("give the NATS account more storage")
	}
	return nil
}
