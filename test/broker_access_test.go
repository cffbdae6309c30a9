package test

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/youmark/pkcs8"
	"golang.org/x/oauth2/jws" //nolint:staticcheck // The library signs its own assertions with it, and it lets a test make faulty tokens.
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/testenv/pubsub"
)

const wrongPassword = "not-the-password"

func kafkaAt(t *testing.T, address string, security jsonMap) brokerChannel {
	return kafkaChannel(t, 1).override(nil, jsonMap{"brokers": []string{address}, "security": security})
}

func saslAs(label, mechanism, password string) jsonMap {
	return jsonMap{"label": label, "mechanism": mechanism, "username": testenv.BrokerUser, "password": password, "ca": testenv.TLSIdentity().Authority}
}

var googleKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })

const serviceAccount = "lake@shop.iam.example"

// googleChannel is pulled over TLS, with the token that a mock gives for an assertion of the service account.
func googleChannel(t *testing.T) brokerChannel {
	tokens := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		assertion := r.FormValue("assertion")
		if claims, err := jws.Decode(assertion); err != nil || claims.Iss != serviceAccount || jws.Verify(assertion, &googleKey().PublicKey) != nil {
			http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `{"access_token": "granted", "token_type": "Bearer", "expires_in": 3600}`)
	})
	c, server := pullChannel(t)
	secure := credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{testenv.TLSIdentity().Pair}})
	front := pubsub.ServeWith(t, server, grpc.Creds(secure), grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if !slices.Contains(metadata.ValueFromIncomingContext(ctx, "authorization"), "Bearer granted") {
			return nil, status.Error(codes.Unauthenticated, "no token")
		}
		return next(ctx, request)
	}))
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(googleKey()))})
	return c.override(nil, jsonMap{
		"emulator_host": nil, "endpoint": front, "ca": testenv.TLSIdentity().Authority, "client_email": serviceAccount, "private_key": string(key), "token_uri": tokens,
	})
}

func natsConnections(t *testing.T) map[string]brokerChannel {
	identity, user := testenv.TLSIdentity(), must(nkeys.CreateUser())
	public, seed := must(user.PublicKey()), string(must(user.Seed()))
	keys := filepath.Join(newWorkspace(t, files{"keys.pem": identity.Key + identity.Certificate}).dir, "keys.pem")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(identity.Authority))
	token, _ := natsChannel(t, fmt.Sprintf(`authorization {token: "t0ken"}, tls {cert_file: "%s", key_file: "%[1]s", timeout: 30}`, keys), nats.Token("t0ken"), nats.Secure(&tls.Config{RootCAs: roots}))
	nkey, _ := natsChannel(t, fmt.Sprintf("authorization {users: [{nkey: %s}]}", public), nats.Nkey(public, user.Sign))

	operator, account, system := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(must(nkeys.CreateAccount()).PublicKey())
	grant := func(account string) string {
		return account + ": " + must(jwt.NewAccountClaims(account).Encode(operator))
	}
	proof := must(jwt.NewUserClaims(public).Encode(account))
	signed, _ := natsChannel(t, fmt.Sprintf("operator: %s\nsystem_account: %s\nresolver: MEMORY\nresolver_preload {\n%s\n%s\n}",
		must(jwt.NewOperatorClaims(must(operator.PublicKey())).Encode(operator)), system, grant(system), grant(must(account.PublicKey()))), nats.UserJWTAndSeed(proof, seed))
	return map[string]brokerChannel{
		"nats_tls_token": token.override(nil, jsonMap{"require_tls": true, "ca": identity.Authority, "auth": jsonMap{"label": "TOKEN", "token": "t0ken"}}),
		"nats_nkey":      nkey.override(nil, jsonMap{"auth": jsonMap{"label": "NKEY", "seed": seed}}),
		"nats_jwt":       signed.override(nil, jsonMap{"auth": jsonMap{"label": "JWT", "jwt": proof, "seed": seed}}),
	}
}

// validConnections are the ways of signing in, and of having the trigger make what it reads from.
func validConnections(t *testing.T, w *workspace, mosquitto *testenv.MQTTBroker) map[string]brokerChannel {
	kafka, identity := testenv.Kafka(t), testenv.TLSIdentity()
	sealedKey := pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: must(pkcs8.MarshalPrivateKey(identity.Pair.PrivateKey, []byte("sesame"), nil))})
	bundle := base64.StdEncoding.EncodeToString(must(pkcs12.Modern2023.Encode(identity.Pair.PrivateKey, identity.Pair.Leaf, nil, "sesame")))
	asRole := func(file, resource jsonMap) brokerChannel {
		c, _ := behindSQSProxy(t, sqsChannel(t, ""), "ROLEKEY")
		return c.override(file, resource.with(jsonMap{"roleArn": awsRole + "reader"}))
	}
	made, _ := pullChannel(t)
	byVariable := sqsChannel(t, "")
	w.write(files{"f/p/queue.variable.yaml": fmt.Sprint("value: ", byVariable.file["queue_url"]), "f/p/password.variable.yaml": "value: " + testenv.BrokerPassword})
	byVariable.file["queue_url"] = "$var:f/p/queue"
	accesses := map[string]brokerChannel{
		"kafka_plain":    kafkaAt(t, kafka.SASL, saslAs("SASL_PLAINTEXT", "PLAIN", testenv.BrokerPassword)),
		"kafka_scram512": kafkaAt(t, kafka.SecureSASL, saslAs("SASL_SSL", "SCRAM-SHA-512", testenv.BrokerPassword)),
		"kafka_mutual": kafkaAt(t, kafka.MutualTLS, jsonMap{
			"label": "SSL", "ca": identity.Authority, "certificate": identity.Certificate, "key": string(sealedKey), "key_password": "sesame",
		}),
		"kafka_flat": kafkaChannel(t, 1).override(nil, jsonMap{
			"brokers": kafka.SASL + ", " + kafka.SASL, "security": nil, "security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "SCRAM-SHA-256",
			"sasl_username": testenv.BrokerUser, "sasl_password": "$var:f/p/password",
		}),
		"sqs_variable": byVariable,
		"sqs_role":     asRole(nil, jsonMap{}),
		"sqs_oidc":     asRole(jsonMap{"aws_auth_resource_type": "oidc"}, jsonMap{"awsAccessKeyId": nil, "awsSecretAccessKey": nil}),
		"mqtt_mutual": mqttChannel(t, mosquitto, "v5", 2).override(nil, hostAndPort("broker", mosquitto.MutualTLS).with(jsonMap{"tls": jsonMap{
			"enabled": true, "ca_certificate": identity.Authority, "pkcs12_client_certificate": bundle, "pkcs12_certificate_password": "sesame",
		}})),
		"mqtt_qos0":    mqttChannel(t, mosquitto, "v3", 0),
		"amqp_tls":     amqpChannel(t, false).override(nil, hostAndPort("host", testenv.RabbitMQ(t).TLS).with(jsonMap{"tls": true, "ca": identity.Authority})),
		"new_consumer": jetStreamChannel(t).override(jsonMap{"consumer_name": "made"}, nil),
		"gcp_account":  googleChannel(t),
		"gcp_made":     made.override(jsonMap{"subscription_id": "made", "subscription_mode": "create_update"}, nil),
	}
	maps.Copy(accesses, natsConnections(t))
	return accesses
}

type invalidConnection struct {
	brokerChannel
	cause, fix string
}

func invalidConnections(t *testing.T, mosquitto *testenv.MQTTBroker) map[string]invalidConnection {
	const refused, correct = "refused the credentials", "correct the credentials in the resource"
	kafka, stream, rabbit := testenv.Kafka(t), jetStreamChannel(t), amqpChannel(t, true)
	queue, _ := behindSQSProxy(t, sqsChannel(t, ""), "STATICKEY")
	pulled, _ := pullChannel(t)
	mqttUser := jsonMap{"credentials": jsonMap{"username": testenv.BrokerUser, "password": wrongPassword}}
	return map[string]invalidConnection{
		"kafka_password":  {kafkaAt(t, kafka.SASL, saslAs("SASL_PLAINTEXT", "SCRAM-SHA-256", wrongPassword)), refused, correct},
		"kafka_authority": {kafkaAt(t, kafka.SecureSASL, saslAs("SASL_SSL", "PLAIN", wrongPassword).with(jsonMap{"ca": nil})), "unknown authority", "TLS settings"},
		"kafka_no_sasl":   {kafkaAt(t, kafka.SASL, nil), "hung up", "security.label"},
		"kafka_topic":     {kafkaChannel(t, 1).override(jsonMap{"topics": []string{"absent"}}, nil), `the topic "absent" does not exist`, "create the topic"},
		"sqs_key":         {queue.override(nil, jsonMap{"awsAccessKeyId": "OTHER", "awsSecretAccessKey": wrongPassword}), refused, correct},
		"sqs_trust":       {queue.override(nil, jsonMap{"roleArn": awsRole + "admin"}), "AccessDenied", "check that the role trusts"},
		"sqs_queue":       {queue.override(jsonMap{"queue_url": queue.file["queue_url"].(string) + "x"}, nil), queue.name + "x does not exist", "create the queue"},
		"nats_password":   {stream.override(jsonMap{"use_jetstream": false}, jsonMap{"auth": jsonMap{"user": testenv.BrokerUser, "password": wrongPassword}}), refused, correct},
		"nats_stream":     {stream.override(jsonMap{"stream_name": "absent"}, nil), `the stream "absent" does not exist`, "create the stream"},
		"mqtt3_password":  {mqttChannel(t, mosquitto, "v3", 1).override(nil, mqttUser), refused, correct},
		"mqtt5_password":  {mqttChannel(t, mosquitto, "v5", 1).override(nil, mqttUser), refused, correct},
		"amqp_password":   {rabbit.override(nil, jsonMap{"password": wrongPassword}), refused, correct},
		"amqp_vhost":      {rabbit.override(nil, jsonMap{"vhost": "absent"}), `vhost "absent" does not exist`, "correct vhost"},
		"amqp_queue":      {rabbit.override(jsonMap{"queue_name": "absent", "options": jsonMap{"declare_queue": false}}, nil), `the queue "absent" does not exist`, "create the queue"},
		"amqp_exchange":   {rabbit.override(jsonMap{"exchange": jsonMap{"exchange_name": "absent"}}, nil), `the exchange "absent" does not exist`, "create the exchange"},
		"gcp_grant":       {googleChannel(t).override(nil, jsonMap{"client_email": "other@shop.iam.example"}), "invalid_grant", correct},
		"gcp_missing":     {pulled.override(jsonMap{"subscription_id": "absent"}, nil), "subscriptions/absent does not exist", "correct subscription_id"},
		"gcp_topic": {
			pulled.override(jsonMap{"subscription_id": "new", "topic_id": "absent", "subscription_mode": "create_update"}, nil), "topics/absent does not exist", "create the topic",
		},
	}
}

func TestEachWayIntoABrokerWorksBesideTriggersThatSayWhyTheyCannotConnect(t *testing.T) {
	t.Parallel()
	mosquitto, w := testenv.Mosquitto(t), newWorkspace(t, files{"f/p/events.sql": table("events", "append", eventColumns)})
	sound, faulty := validConnections(t, w, mosquitto), invalidConnections(t, mosquitto)
	for name, c := range sound {
		w.write(c.triggerFiles(name, "events"))
	}
	for name, c := range faulty {
		w.write(c.triggerFiles(name, "events"))
	}
	h := w.startDev(mockSTS(t)...)
	for name, c := range faulty {
		cause, fix, _ := strings.Cut(h.awaitState(name, api.TriggerFailing).LastError, "\n  fix: ")
		if !strings.Contains(cause, c.cause) || !strings.Contains(fix, c.fix) {
			t.Errorf("%s says %q with the fix %q, want %q and %q", name, cause, fix, c.cause, c.fix)
		}
		h.awaitOutput("f/p/" + name + "." + c.kind + "_trigger.yaml: ")
	}
	for name, c := range sound {
		h.awaitState(name, api.TriggerRunning)
		c.publish(brokerMessage{"a", name})
	}
	h.awaitValue("SELECT string_agg(payload, ' ' ORDER BY payload) FROM events", strings.Join(slices.Sorted(maps.Keys(sound)), " "))

	listed := w.ok("triggers", "list")
	contains(t, listed, `the topic "absent" does not exist`, "fix: create the topic", "with qos0")
	if shown := listed + h.String() + asJSON(must(h.api.Triggers(t.Context()))); strings.Contains(shown, wrongPassword) || strings.Contains(shown, testenv.BrokerPassword) {
		t.Errorf("a password is shown:\n%s", shown)
	}
	// A trigger needs no restart once its cause is gone.
	w.write(faulty["mqtt5_password"].override(nil, sound["mqtt_qos0"].resource).triggerFiles("mqtt5_password", "events"))
	h.awaitState("mqtt5_password", api.TriggerRunning)
}
