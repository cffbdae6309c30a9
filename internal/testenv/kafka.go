package testenv

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaBroker is a cluster of one Apache Kafka node. Its Address asks for no credentials.
type KafkaBroker struct {
	*Server
	// SASL and SecureSASL take the broker account, by PLAIN or SCRAM. MutualTLS takes TLSIdentity.
	SASL, SecureSASL, MutualTLS string
	topics                      atomic.Int64
}

var sharedKafka = sync.OnceValues(NewKafka)

// Kafka gives the test binary's shared broker.
func Kafka(t testing.TB) *KafkaBroker {
	t.Helper()
	return orFail(t, sharedKafka)
}

// OwnKafka starts a broker that ends with the test, which may restart it at any time.
func OwnKafka(t testing.TB) *KafkaBroker {
	t.Helper()
	k := orFail(t, NewKafka)
	k.endWith(t)
	return k
}

// Client gives one that ends with the test, and sends each record to the partition that it names.
func (k *KafkaBroker) Client(t testing.TB, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(k.Address), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.ProducerBatchMaxBytes(largestMessage), kgo.RecordDeliveryTimeout(waitTimeout), kgo.UnknownTopicRetries(-1), kgo.DisableClientMetrics(),
	}, options...)...)
	Check(t, err)
	t.Cleanup(client.Close)
	return client
}

// NewTopic makes an empty topic, and gives its name.
func (k *KafkaBroker) NewTopic(t testing.TB, partitions int32) string {
	t.Helper()
	name := fmt.Sprintf("topic-%d", k.topics.Add(1))
	k.CreateTopic(t, name, partitions)
	return name
}

// CreateTopic returns once each partition has a leader.
func (k *KafkaBroker) CreateTopic(t testing.TB, name string, partitions int32) {
	t.Helper()
	client := k.Client(t)
	defer client.Close()
	admin := kadm.NewClient(client)
	if _, err := admin.CreateTopic(t.Context(), partitions, 1, nil, name); err != nil {
		t.Fatalf("create the topic %s: %v", name, err)
	}
	Eventually(t, "the topic "+name+" is served", func() bool {
		ends, err := admin.ListEndOffsets(t.Context(), name)
		return err == nil && ends.Error() == nil && len(ends[name]) == int(partitions)
	})
}

// NewKafka starts a broker that Stop ends.
func NewKafka() (*KafkaBroker, error) {
	java, err := javaCommand("kafka")
	if err != nil {
		return nil, err
	}
	k, controller := &KafkaBroker{}, ""
	k.Server, err = start(serverSpec{
		name: "kafka", stopSignal: "KILL", ready: kafkaReady,
		command: func(dir, port string) ([]string, error) {
			config := filepath.Join(dir, "server.properties")
			if !isRestart(dir) {
				if err := chooseAddresses(dir, &controller, &k.SASL, &k.SecureSASL, &k.MutualTLS); err != nil {
					return nil, err
				}
				if err := cmp.Or(k.configure(dir, config, "127.0.0.1:"+port, controller), formatKafka(java, config)); err != nil {
					return nil, err
				}
			}
			return append(slices.Clip(java), "kafka.Kafka", config), nil
		},
	})
	return k, err
}

func (k *KafkaBroker) configure(dir, config, plain, controller string) error {
	identity, keys, authority := TLSIdentity(), filepath.Join(dir, "keys.pem"), filepath.Join(dir, "authority.pem")
	lines := []string{
		"process.roles=broker,controller", "node.id=1", "log.dirs=" + filepath.Join(dir, "data"),
		"controller.listener.names=CONTROLLER", "controller.quorum.voters=1@" + controller,
		fmt.Sprintf("listeners=PLAINTEXT://%s,CONTROLLER://%s,SASL_PLAINTEXT://%s,SASL_SSL://%s,SSL://%s", plain, controller, k.SASL, k.SecureSASL, k.MutualTLS),
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL",
		"ssl.keystore.type=PEM", "ssl.keystore.location=" + keys, "ssl.truststore.type=PEM", "ssl.truststore.location=" + authority,
		"listener.name.ssl.ssl.client.auth=required", "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"offsets.topic.replication.factor=1", "offsets.topic.num.partitions=1",
		"transaction.state.log.replication.factor=1", "transaction.state.log.num.partitions=1", "transaction.state.log.min.isr=1",
		"auto.create.topics.enable=false", fmt.Sprint("message.max.bytes=", largestMessage), "group.initial.rebalance.delay.ms=0",
		"num.network.threads=1", "num.io.threads=4", "log.cleaner.dedupe.buffer.size=4194304",
		// A node that was killed may register again only once its session has run out.
		"broker.session.timeout.ms=4000", "broker.heartbeat.interval.ms=250",
	}
	for _, listener := range []string{"listener.name.sasl_plaintext.", "listener.name.sasl_ssl."} {
		const modules, scram = ".sasl.jaas.config=org.apache.kafka.common.security.", "scram.ScramLoginModule required;"
		lines = append(lines, listener+"scram-sha-256"+modules+scram, listener+"scram-sha-512"+modules+scram,
			fmt.Sprintf("%splain%splain.PlainLoginModule required user_%s=%q;", listener, modules, BrokerUser, BrokerPassword))
	}
	return cmp.Or(writeLines(keys, identity.Key, identity.Certificate), writeLines(authority, identity.Authority), writeLines(config, lines...))
}

func formatKafka(java []string, config string) error {
	account := fmt.Sprintf("=[name=%s,password=%s]", BrokerUser, BrokerPassword)
	line := append(slices.Clip(java), "kafka.tools.StorageTool", "format", "--cluster-id", "bWlsbHJhY2UtdGVzdHMtMQ", "--config", config,
		"--add-scram", "SCRAM-SHA-256"+account, "--add-scram", "SCRAM-SHA-512"+account)
	if output, err := exec.Command(line[0], line[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("format Kafka's folder: %w\n%s", err, output)
	}
	return nil
}

// kafkaReady asks about a group, which makes the broker set up its coordinator.
func kafkaReady(ctx context.Context, address string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	if err := kadm.NewClient(client).FindGroupCoordinators(ctx, "ready").Error(); err != nil {
		time.Sleep(100 * time.Millisecond) // A new client for each try is costly.
		return err
	}
	return nil
}
