package diagnostic

// Code names a kind of diagnostic. Its spelling is stored and sent, and never changes. It is a target for errors.Is.
type Code string

func (c Code) Error() string { return string(c) }

// The general codes of requests and commands.
const (
	InvalidArgument    Code = "invalid_argument"
	Unauthenticated    Code = "unauthenticated"
	PermissionDenied   Code = "permission_denied"
	NotFound           Code = "not_found"
	MethodNotAllowed   Code = "method_not_allowed"
	Timeout            Code = "timeout"
	Conflict           Code = "conflict"
	PreconditionFailed Code = "precondition_failed"
	LimitExceeded      Code = "limit_exceeded"
	Unprocessable      Code = "unprocessable"
	RateLimited        Code = "rate_limited"
	Unavailable        Code = "unavailable"
	Internal           Code = "internal"
	Usage              Code = "usage"   // a mistake on the command line
	Refused            Code = "refused" // a server understood the call, and turned it down
)

// The codes of a workspace's files, and of its runs.
const (
	InvalidDefinition Code = "invalid_definition" // an annotation, a query or a YAML file fails its check
	InvalidSQL        Code = "invalid_sql"
	NotConfigured     Code = "not_configured" // a script names a store that the settings lack
	ScriptError       Code = "script_error"
	InvalidData       Code = "invalid_data"   // the rows cannot be written to their table
	TableConflict     Code = "table_conflict" // an edit of a script does not fit the rows that its table holds
)

// The codes of an installation and its stores.
const (
	InvalidSettings Code = "invalid_settings"
	StorageSetup    Code = "storage_setup" // a storage cannot be used as it is configured
	DiskFull        Code = "disk_full"
	NewerFormat     Code = "newer_format"   // a later version of Millrace has stored it
	UnusableStore   Code = "unusable_store" // a store is damaged, emptied, or of another version of DuckLake
	NotOwner        Code = "not_owner"
	EmptyLog        Code = "empty_log"
	DamagedLog      Code = "damaged_log"
	NoSecretKey     Code = "no_secret_key"
	WrongSecretKey  Code = "wrong_secret_key"
	NoLeader        Code = "no_leader"
	NoAnswer        Code = "no_answer" // the HTTP server cannot be reached
)

// The codes of triggers and webhooks.
const (
	TriggerError   Code = "trigger_error"
	NeedsResync    Code = "needs_resync" // records are missing for good, so only a resync helps
	SlotInUse      Code = "slot_in_use"
	TriggerPaused  Code = "trigger_paused"
	Backpressure   Code = "backpressure"
	PositionMoved  Code = "position_moved"
	MalformedBody  Code = "malformed_body"
	BodyTooLarge   Code = "body_too_large"
	BadCredentials Code = "bad_credentials"
)

// The codes of calls about runs and deployments.
const (
	RunNotFound    Code = "run_not_found"
	StaleAttempt   Code = "stale_attempt"
	AttemptTaken   Code = "attempt_taken"
	DeployedSince  Code = "deployed_since"
	Orphans        Code = "orphans" // a deploy would leave a cursor, an inbox or a position without its script
	CommittedSince Code = "committed_since"
	RanSince       Code = "ran_since"
)
