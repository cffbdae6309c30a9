package test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	azcontainer "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"

	"github.com/millrace/millrace/internal/testenv"
)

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
