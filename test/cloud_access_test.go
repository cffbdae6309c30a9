package test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	azcontainer "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// noAWSFiles keeps the machine's own AWS settings out of a test.
var noAWSFiles = []string{"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_PROFILE="}

func TestLakesAndURLsAreReachedThroughTheProxyThatTheVariablesName(t *testing.T) {
	t.Parallel()
	for name, newBucket := range map[string]func(testing.TB) settings.Storage{"s3": testenv.S3, "azure": testenv.Azure} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// No client uses a proxy for loopback. This address leads to the same socket, which refuses a direct request.
			blocked := strings.Replace(serve(t, false, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }), "127.0.0.1", "0.0.0.0", 1)
			bucket := newBucket(t)
			server := bucket.Endpoint
			proxy := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
				switch {
				case "http://"+r.Host != blocked:
					t.Errorf("%s went through the proxy", r.URL)
				case r.URL.Path == "/n.csv":
					serveCSV(w, r)
				default:
					forwardTo(server)(w, r)
				}
			})
			bucket.Endpoint = blocked + must(url.Parse(server)).Path
			yaml := storageYAML(bucket)
			if bucket.Service == settings.Azure {
				yaml = cloudYAML(bucket)
			}
			w := newWorkspace(t, files{
				"millrace.yaml": fmt.Sprintf("storages: {far: %s}\nlakes: {main: {storage: far}}\n", yaml),
				"f/p/t.sql":     table("t", "", "FROM read_csv('"+blocked+"/n.csv')"),
			})
			w.ok("query", "--write", "COPY (SELECT 1) TO 's3:///extensions-are-installed.csv'")
			w.env = []string{"HTTP_PROXY=" + proxy, "http_proxy=", "NO_PROXY=", "no_proxy="}
			w.run().expect("t:succeeded")
			w.ok("query", "--write", "COPY (FROM t) TO 's3://far/t.csv'")
			w.expectRows("FROM t UNION ALL FROM 's3://far/t.csv'", "7 7")
			w.ok("doctor")
			w.env = append(w.env, "NO_PROXY=0.0.0.0")
			w.exits(1, "query", "FROM read_csv('"+blocked+"/n.csv')").says("HTTP GET error")
		})
	}
}

func TestALakeOnS3FollowsTheEndpointVariable(t *testing.T) {
	t.Parallel()
	bucket := testenv.S3(t)
	w := newWorkspace(t, files{"millrace.yaml": "storages: {default: {bucket: " + bucket.Bucket + "}}", "f/p/t.sql": table("t", "", "SELECT 7 AS n")})
	w.env = append([]string{
		"AWS_ENDPOINT_URL_S3=" + bucket.Endpoint, "AWS_ACCESS_KEY_ID=" + bucket.AccessKey, "AWS_SECRET_ACCESS_KEY=" + bucket.SecretKey, "AWS_SESSION_TOKEN=",
		"AWS_USE_FIPS_ENDPOINT=true", "AWS_USE_DUALSTACK_ENDPOINT=true",
	}, noAWSFiles...)
	w.run().expect("t:succeeded")
	w.expectRows("FROM t", "7")
	w.ok("doctor")
}

// shortKeys stands in for STS and S3. Its keys last seconds, and each one's session token says when it expires.
func shortKeys(t *testing.T, bucket settings.Storage) (sts, s3 string) {
	sts = serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>ROLEKEY</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"+
			"<SessionToken>%[2]s</SessionToken><Expiration>%[2]s</Expiration></Credentials></%[1]sResult></%[1]sResponse>",
			r.FormValue("Action"), time.Now().Add(shortKeyLife).UTC().Format(time.RFC3339Nano))
	})
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	server := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(must(url.Parse(bucket.Endpoint)))
		r.Out.Header.Del("X-Amz-Security-Token")
		key := aws.Credentials{AccessKeyID: bucket.AccessKey, SecretAccessKey: bucket.SecretKey}
		_ = signer.SignHTTP(r.In.Context(), key, r.Out, r.In.Header.Get("X-Amz-Content-Sha256"), "s3", bucket.Region, time.Now())
	}}
	return sts, serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		if expires, err := time.Parse(time.RFC3339Nano, r.Header.Get("X-Amz-Security-Token")); err != nil || time.Now().After(expires) {
			http.Error(w, "<Error><Code>ExpiredToken</Code></Error>", http.StatusBadRequest)
			return
		}
		server.ServeHTTP(w, r)
	})
}

const shortKeyLife = 5 * time.Second

func TestARunOutlastsItsRolesKey(t *testing.T) {
	t.Parallel()
	bucket, g := testenv.S3(t), newGate(t)
	sts, s3 := shortKeys(t, bucket)
	w := newWorkspace(t, files{
		"token":         "web token",
		"millrace.yaml": fmt.Sprintf("storages: {default: {bucket: %s, endpoint: %q, region: %s}}", bucket.Bucket, s3, bucket.Region),
		"f/p/up.sql":    table("up", "", "SELECT range AS n FROM range(1000)"),
		// It reads the lake after the pause, and its table takes several parts to upload.
		"f/p/slow.sql": table("slow", "", "SET s3_uploader_max_filesize = '50GB'; CREATE TEMP TABLE paused AS "+g.query(t)+";\n"+
			"SELECT n, hash(n, range) AS h FROM ducklake.main.up, range(1000)", "up"),
	})
	w.env = append([]string{
		"AWS_ENDPOINT_URL_STS=" + sts, "AWS_WEB_IDENTITY_TOKEN_FILE=" + w.path("token"), "AWS_ROLE_ARN=" + awsRole + "pod", "AWS_REGION=" + bucket.Region,
		"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=",
	}, noAWSFiles...)
	command := w.startRun()
	testenv.Eventually(t, "the script pauses", func() bool { return g.arrivals.Load() > 0 || command.hasExited() })
	time.Sleep(shortKeyLife)
	g.open()
	command.expectExit(0).runs().expect("up:succeeded slow:succeeded")
	w.expectRows("SELECT count(DISTINCT h), sum(DISTINCT n) FROM slow", "1000000,499500")
}

func TestSQSIsReadWithFIPSAndDualStackOn(t *testing.T) {
	t.Parallel()
	plain := sqsChannel(t, "")
	role, _ := behindSQSProxy(t, sqsChannel(t, "").override(nil, jsonMap{"roleArn": awsRole + "reader"}), "ROLEKEY")
	w := newWorkspace(t, plain.loaderFiles("plain", eventColumns))
	w.write(role.loaderFiles("role", eventColumns))
	h := w.startDev(append(mockSTS(t), "AWS_USE_FIPS_ENDPOINT=true", "AWS_USE_DUALSTACK_ENDPOINT=true")...)
	for name, c := range map[string]brokerChannel{"plain": plain, "role": role} {
		h.until(name+" has tried to connect", func() bool { return h.trigger(name).State == api.TriggerRunning || h.trigger(name).LastError != "" })
		if fault := h.trigger(name).LastError; fault != "" {
			t.Fatal(fault)
		}
		c.publish(numbered(0, 3)...)
		h.awaitLoadedOnce(name, c, 3)
	}
}

// The script has no retry, so a run that the outage had failed would stay failed.
func TestAFleetWaitsOutServerErrorsOfAzureAndGCS(t *testing.T) {
	t.Parallel()
	for name, newBucket := range clouds {
		t.Run(name, func(t *testing.T) {
			f, g, bucket := newFleet(t, nil), newGate(t), newBucket(t)
			var failing atomic.Bool
			healthy := forwardTo(bucket.Endpoint)
			bucket.Endpoint = serve(t, false, func(w http.ResponseWriter, r *http.Request) {
				if failing.Load() {
					w.WriteHeader(http.StatusServiceUnavailable)
					return
				}
				healthy(w, r)
			}) + must(url.Parse(bucket.Endpoint)).Path
			f.config = fmt.Sprintf("storages: {default: %s, cloud: %s}\nlakes: {main: {catalog: %q, storage: cloud}}\n",
				storageYAML(testenv.S3(t)), cloudYAML(bucket), testenv.Postgres(t))
			f.write(files{"f/p/t.sql": table("t", "", g.query(t))})
			_, worker := f.startAndDeploy()
			command := f.startRun()
			g.await(t, 1)
			failing.Store(true)
			g.open()
			testenv.Eventually(t, "the attempt ends", func() bool {
				return command.hasExited() || strings.Contains(worker.stderr.String(), "the attempt does not count")
			})
			failing.Store(false)
			ran := command.expectExit(0).runs().expect("t:succeeded").only("t")
			contains(t, f.ok("runs", "logs", ran.ID), "the storage cloud was unreachable", "HTTP 503")
			f.expectRows("FROM t", "7")
		})
	}
}

// tokenServer stands in for Microsoft Entra ID and Google's STS. It takes the pod's token in the given field of a form.
func tokenServer(t *testing.T, field string, down *atomic.Bool) string {
	return serve(t, true, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case strings.HasSuffix(r.URL.Path, "/openid-configuration"):
			fmt.Fprintf(w, `{"issuer": "%[1]s/v2.0", "authorization_endpoint": "%[1]s/authorize", "token_endpoint": "%[1]s/token"}`, "https://"+r.Host+"/tenant")
		case r.FormValue(field) == "the pod's token":
			fmt.Fprint(w, `{"access_token": "granted", "token_type": "Bearer", "expires_in": 3600}`)
		default:
			http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
		}
	})
}

// requireToken stands before an emulator, and adds the query with which that lets a request in.
func requireToken(t *testing.T, emulator, query string) string {
	forward := forwardTo(emulator)
	return serve(t, true, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer granted" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		r.Header.Del("Authorization")
		r.URL.RawQuery = strings.Trim(r.URL.RawQuery+"&"+query, "&")
		forward(w, r)
	}) + must(url.Parse(emulator)).Path
}

func TestAStorageWithoutKeysSignsInWithWorkloadIdentity(t *testing.T) {
	t.Parallel()
	// Each names its credentials in variables, so no client looks for a metadata server.
	for name, setUp := range map[string]func(*testing.T, *workspace, *atomic.Bool) (storage string){
		"azure": func(t *testing.T, w *workspace, down *atomic.Bool) string {
			b := testenv.Azure(t)
			client := must(azcontainer.NewClientWithSharedKeyCredential(b.Endpoint+"/"+b.Bucket, must(azcontainer.NewSharedKeyCredential(b.Account, b.SecretKey)), nil))
			signed := must(client.GetSASURL(sas.ContainerPermissions{Read: true, Write: true, Delete: true, List: true}, time.Now().Add(time.Hour), nil))
			w.env = []string{
				"AZURE_AUTHORITY_HOST=" + tokenServer(t, "client_assertion", down), "AZURE_REGIONAL_AUTHORITY_NAME=", "MSAL_FORCE_REGION=",
				"AZURE_CLIENT_ID=client", "AZURE_TENANT_ID=tenant", "AZURE_FEDERATED_TOKEN_FILE=" + w.path("token"),
			}
			return fmt.Sprintf("{azure: {account: %s, container: %s}, endpoint: %q}", b.Account, b.Bucket, requireToken(t, b.Endpoint, must(url.Parse(signed)).RawQuery))
		},
		"gcs": func(t *testing.T, w *workspace, down *atomic.Bool) string {
			b := testenv.GCS(t)
			w.write(files{"account.json": fmt.Sprintf(`{"type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
				"token_url": %q, "credential_source": {"file": %q}}`, tokenServer(t, "subject_token", down), w.path("token"))})
			w.env = []string{"GOOGLE_APPLICATION_CREDENTIALS=" + w.path("account.json")}
			return fmt.Sprintf("{gcs: {bucket: %s, credentials: default}, endpoint: %q}", b.Bucket, requireToken(t, b.Endpoint, ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var down atomic.Bool
			w := newWorkspace(t, files{"token": "the pod's token", "ca.pem": testenv.TLSIdentity().Authority, "f/p/t.sql": table("t", "", "SELECT 7 AS n")})
			w.write(files{"millrace.yaml": "storages: {default: " + setUp(t, w, &down) + "}"})
			w.env = append(w.env, "SSL_CERT_FILE="+w.path("ca.pem"))
			w.run().expect("t:succeeded")
			w.ok("query", "--write", "COPY (FROM t) TO 's3:///t.csv'")
			w.expectRows("FROM t UNION ALL FROM 's3:///t.csv'", "7 7")
			if name == "azure" {
				contains(t, w.ok("ducklake", "attach"), "TYPE azure, PROVIDER credential_chain, ACCOUNT_NAME 'millracetest'")
			}

			w.write(files{"token": "another token"})
			w.exits(1, "query", "FROM t").says("no access token was granted", "invalid_grant", "storages.default")
			down.Store(true)
			w.exits(1, "query", "FROM t").says("the token server is unavailable")
		})
	}
}
