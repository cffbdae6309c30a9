package storage

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"cloud.google.com/go/compute/metadata"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	gcsapi "google.golang.org/api/storage/v1"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const tokenTimeout = 30 * time.Second

// tokenTransport notes whether a token server is unreachable, since the libraries keep only the text of an error.
type tokenTransport struct {
	next        http.RoundTripper
	unreachable atomic.Bool
}

func (t *tokenTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	t.unreachable.Store(err != nil || response.StatusCode >= http.StatusInternalServerError)
	return response, err
}

func (t *tokenTransport) client() *http.Client {
	return &http.Client{Transport: t, Timeout: tokenTimeout, CheckRedirect: refuseRedirect}
}

// explain gives a failed sign-in the status that tells an outage from wrong credentials.
func (t *tokenTransport) explain(err error) error {
	// Azure's text is a whole reply, set between lines of dashes.
	cause := strings.Join(strings.Fields(strings.ReplaceAll(err.Error(), "--", "")), " ")
	// Google's metadata server is asked through a client of the library's own.
	reply, answered := errors.AsType[*metadata.Error](err)
	if t.unreachable.Load() || errors.As(err, new(*url.Error)) || answered && reply.Code >= http.StatusInternalServerError {
		return &replyError{http.StatusServiceUnavailable, fmt.Sprintf("the token server is unavailable: %.600s", cause)}
	}
	return &replyError{http.StatusUnauthorized, fmt.Sprintf("no access token was granted: %.600s", cause)}
}

// googleIdentity signs in with a service account's key, or with the application default credentials.
type googleIdentity struct {
	tokens    oauth2.TokenSource
	transport *tokenTransport
}

func newGoogleIdentity(p remote) (*googleIdentity, error) {
	transport := &tokenTransport{next: newRetryingTransport()}
	ctx := context.WithValue(context.Background(), oauth2.HTTPClient, transport.client())
	if p.Credentials != settings.DefaultCredentials {
		key, err := google.JWTConfigFromJSON([]byte(p.Credentials), gcsapi.DevstorageReadWriteScope)
		if err != nil {
			return nil, err
		}
		return &googleIdentity{key.TokenSource(ctx), transport}, nil
	}
	tokens, err := google.DefaultTokenSource(ctx, gcsapi.CloudPlatformScope)
	if err != nil {
		return nil, diagnostic.StorageSetup.Errorf("storage %s has no credentials: %v", p.name, err).
			WithFix("set credentials in millrace.yaml, or name a credentials file in GOOGLE_APPLICATION_CREDENTIALS")
	}
	return &googleIdentity{tokens, transport}, nil
}

// authorize waits no longer than the request's context, which the token source knows nothing of.
func (g *googleIdentity) authorize(r *http.Request) error {
	var token *oauth2.Token
	done := make(chan error, 1)
	go func() {
		var err error
		token, err = g.tokens.Token()
		done <- err
	}()
	select {
	case <-r.Context().Done():
		return r.Context().Err()
	case err := <-done:
		if err != nil {
			return g.transport.explain(err)
		}
		token.SetAuthHeader(r)
		return nil
	}
}

// azureIdentity exchanges the federated token in AZURE_FEDERATED_TOKEN_FILE for access tokens.
type azureIdentity struct {
	tokens    azcore.TokenCredential
	transport *tokenTransport
}

func newAzureIdentity(p remote) (*azureIdentity, error) {
	transport := &tokenTransport{next: newHTTPClient().Transport}
	tokens, err := azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
		ClientOptions: azureOptions(transport.client()),
		// Discovery would ask Microsoft's public cloud about AZURE_AUTHORITY_HOST, which a private cluster cannot do.
		DisableInstanceDiscovery: true,
	})
	if err != nil {
		return nil, diagnostic.StorageSetup.Errorf("storage %s has neither a key nor a workload identity: %v", p.name, err).
			WithFix("set key in millrace.yaml, or give this process AZURE_CLIENT_ID, AZURE_TENANT_ID and AZURE_FEDERATED_TOKEN_FILE")
	}
	return &azureIdentity{tokens, transport}, nil
}

func (a *azureIdentity) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := a.tokens.GetToken(ctx, options)
	if err != nil && ctx.Err() == nil {
		err = a.transport.explain(err)
	}
	return token, err
}
