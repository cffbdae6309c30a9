package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

// azureStore is a storage in a container of Azure Blob Storage.
type azureStore struct {
	remote
	client *container.Client
}

// pinnedAPIVersion asks for an API that has all we use. Emulators refuse the client's own, which is the newest.
type pinnedAPIVersion struct{}

func (pinnedAPIVersion) Do(request *policy.Request) (*http.Response, error) {
	request.Raw().Header["x-ms-version"] = []string{"2023-11-03"} // Header.Set would add a second spelling beside the client's.
	return request.Next()
}

func azureOptions(client *http.Client) azcore.ClientOptions {
	return azcore.ClientOptions{
		Transport: client,
		Retry:     policy.RetryOptions{MaxRetries: retries, RetryDelay: minBackoff / 2, MaxRetryDelay: maxBackoff},
		Telemetry: policy.TelemetryOptions{Disabled: true},
	}
}

func openAzure(p remote) (*azureStore, error) {
	address := p.ServiceURL() + "/" + url.PathEscape(p.Bucket)
	options := &container.ClientOptions{ClientOptions: azureOptions(newHTTPClient())}
	options.PerCallPolicies = []policy.Policy{pinnedAPIVersion{}}
	if p.SecretKey == "" {
		identity, err := newAzureIdentity(p)
		if err != nil {
			return nil, err
		}
		client, err := container.NewClient(address, identity, options)
		return &azureStore{p, client}, err
	}
	key, err := container.NewSharedKeyCredential(p.Account, p.SecretKey)
	if err != nil {
		return nil, err
	}
	client, err := container.NewClientWithSharedKeyCredential(address, key, options)
	return &azureStore{p, client}, err
}

func (a *azureStore) fail(verb, key string, err error) error {
	credentials := "account and key"
	if a.SecretKey == "" {
		credentials = "account and workload identity"
	}
	response, answered := errors.AsType[*azcore.ResponseError](err)
	if replyStatus(err) == http.StatusUnauthorized {
		return a.deniedError(verb, key, err.Error(), credentials)
	} else if !answered {
		return a.wrapError(verb, key, err)
	}
	// The client's own text is the whole reply, over many lines.
	cause := cmp.Or(response.ErrorCode, http.StatusText(response.StatusCode))
	switch {
	case bloberror.HasCode(err, bloberror.ContainerNotFound):
		return a.missingError("container")
	case bloberror.HasCode(err, bloberror.BlobNotFound):
		return fmt.Errorf("%w: %s", ErrNotFound, key)
	case slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, response.StatusCode):
		return a.deniedError(verb, key, cause, credentials)
	}
	return a.wrapError(verb, key, &replyError{response.StatusCode, fmt.Sprintf("%s (HTTP %d)", cause, response.StatusCode)})
}

func (a *azureStore) blob(key string) (*blockblob.Client, error) {
	if strings.Contains(key, `\`) {
		return nil, fmt.Errorf("%w %.200q: Azure takes a backslash for a slash", ErrBadKey, key)
	}
	return a.client.NewBlockBlobClient(a.objectName(key)), CheckKey(key)
}

func (a *azureStore) Put(ctx context.Context, key string, body io.Reader, at time.Time) (Info, error) {
	object, err := a.blob(key)
	if err != nil {
		return Info{}, err
	}
	counted := &countingReader{Reader: body}
	written, err := object.UploadStream(ctx, counted, &blockblob.UploadStreamOptions{
		BlockSize: blockSize, Concurrency: 4, Metadata: map[string]*string{modifiedKey: new(formatModified(at))},
	})
	if err != nil {
		return Info{}, a.fail("write", key, err)
	}
	return blobInfo(key, written.ETag, &counted.count, &at, nil), nil
}

// blobInfo takes the ETag for the stamp, since Azure makes a new one for every write.
func blobInfo(key string, etag *azcore.ETag, size *int64, modified *time.Time, metadata map[string]*string) Info {
	return Info{
		Key: key, Size: orZero(size), Stamp: strings.Trim(string(orZero(etag)), `"`),
		Modified: parseModified(metadataValue(metadata, modifiedKey), orZero(modified)),
	}
}

// metadataValue ignores case, which a name loses when it travels as a header.
func metadataValue(metadata map[string]*string, name string) string {
	for key, value := range metadata {
		if strings.EqualFold(key, name) {
			return orZero(value)
		}
	}
	return ""
}

// isFolder is true of the empty blobs that stand for folders in an account with a hierarchical namespace.
func isFolder(metadata map[string]*string) bool {
	return metadataValue(metadata, "hdi_isfolder") == "true"
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}

func (a *azureStore) Open(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	object, err := a.blob(key)
	if err != nil {
		return nil, err
	}
	if length == 0 {
		_, err := a.Stat(ctx, key)
		return http.NoBody, err
	}
	found, err := object.DownloadStream(ctx, &blob.DownloadStreamOptions{Range: blob.HTTPRange{Offset: offset, Count: max(length, 0)}})
	if err != nil {
		return nil, a.fail("read", key, err)
	}
	return found.Body, nil
}

func (a *azureStore) Stat(ctx context.Context, key string) (Info, error) {
	object, err := a.blob(key)
	if err != nil {
		return Info{}, err
	}
	found, err := object.GetProperties(ctx, nil)
	if err != nil {
		return Info{}, a.fail("find", key, err)
	}
	if isFolder(found.Metadata) {
		return Info{}, fmt.Errorf("%w: %s", ErrNotFound, key)
	}
	return blobInfo(key, found.ETag, found.ContentLength, found.LastModified, found.Metadata), nil
}

func (a *azureStore) Delete(ctx context.Context, key string) error {
	object, err := a.blob(key)
	if err != nil {
		return err
	}
	if _, err := object.Delete(ctx, nil); err != nil && !bloberror.HasCode(err, bloberror.BlobNotFound) {
		return a.fail("delete", key, err)
	}
	return nil
}

func (a *azureStore) List(ctx context.Context, prefix string) ([]Info, error) {
	var found []Info
	pages := a.client.NewListBlobsFlatPager(&container.ListBlobsFlatOptions{
		Prefix: new(a.objectName(prefix)), MaxResults: &listPage, Include: container.ListBlobsInclude{Metadata: true},
	})
	for pages.More() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, a.fail("list", prefix, err)
		}
		for _, item := range orZero(page.Segment).BlobItems {
			if key, ok := a.keyOf(orZero(item.Name)); ok && !isFolder(item.Metadata) {
				p := orZero(item.Properties)
				found = append(found, blobInfo(key, p.ETag, p.ContentLength, p.LastModified, item.Metadata))
			}
		}
	}
	// A hierarchical namespace sorts a slash before every other character.
	slices.SortFunc(found, func(a, b Info) int { return strings.Compare(a.Key, b.Key) })
	return found, nil
}
