package adapter

import (
	"cmp"
	"context"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

const awsSessionName = "millrace"

// AWSAccount is what a resource says of signing in to AWS.
type AWSAccount struct {
	Region       string `json:"region"`
	KeyID        string `json:"awsAccessKeyId"`
	Secret       string `json:"awsSecretAccessKey"`
	SessionToken string `json:"awsSessionToken"`
	ShortKeyID   string `json:"accessKeyId"`
	ShortSecret  string `json:"secretAccessKey"`
	Role         string `json:"roleArn"`
}

func (a AWSAccount) keys() (id, secret string) {
	return cmp.Or(a.KeyID, a.ShortKeyID), cmp.Or(a.Secret, a.ShortSecret)
}

// Check refuses an account that cannot be used for a server. The machine's own credentials go to nobody but Amazon.
func (a AWSAccount) Check(field string, oidc, isAmazons bool) error {
	switch id, secret := a.keys(); {
	case oidc && a.Role == "":
		return triggers.BadResource(field, "it has no roleArn, which oidc needs", "add roleArn, or set aws_auth_resource_type to credentials")
	case (id == "") != (secret == ""), id == "" && a.Role == "" && !isAmazons:
		return triggers.BadResource(field, "it lacks a key", "give it both awsAccessKeyId and awsSecretAccessKey")
	}
	return nil
}

// SignIn gets credentials once, so that a failure to do so is told from one of the server. They are renewed as they expire.
func (a AWSAccount) SignIn(ctx context.Context, field string, oidc bool) (aws.Config, error) {
	options := []func(*config.LoadOptions) error{config.WithRegion(a.Region), config.WithLogger(logging.Nop{})}
	if id, secret := a.keys(); id != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(id, secret, a.SessionToken)))
	}
	settings, err := config.LoadDefaultConfig(ctx, options...)
	if err == nil {
		if a.Role != "" {
			settings.Credentials = aws.NewCredentialsCache(a.role(sts.NewFromConfig(settings, keepSTSEndpoint), oidc))
		}
		_, err = settings.Credentials.Retrieve(ctx)
	}
	if err != nil {
		return settings, AWSRefused(field, err)
	}
	return settings, nil
}

// AWSRefused is the fault of an account that has no credentials.
func AWSRefused(field string, cause error) error {
	return diagnostic.TriggerError.New("cannot sign in to AWS: " + cause.Error()).WithField(field).
		WithFix("check the resource's keys; for a roleArn, check that the role trusts those keys, or the token in AWS_WEB_IDENTITY_TOKEN_FILE")
}

func (a AWSAccount) role(client *sts.Client, oidc bool) aws.CredentialsProvider {
	if file := os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"); file != "" && oidc {
		return stscreds.NewWebIdentityRoleProvider(client, a.Role, stscreds.IdentityTokenFile(file),
			func(o *stscreds.WebIdentityRoleOptions) { o.RoleSessionName = awsSessionName })
	}
	return stscreds.NewAssumeRoleProvider(client, a.Role, func(o *stscreds.AssumeRoleOptions) { o.RoleSessionName = awsSessionName })
}

// keepSTSEndpoint uses as it is an STS that the environment names. Beside one, the library refuses the settings for FIPS and dual-stack.
func keepSTSEndpoint(o *sts.Options) {
	if o.BaseEndpoint != nil {
		o.EndpointOptions.UseFIPSEndpoint, o.EndpointOptions.UseDualStackEndpoint = aws.FIPSEndpointStateDisabled, aws.DualStackEndpointStateDisabled
	}
}
