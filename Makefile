# DuckDB's extensions come from their PyPI wheels, which a package mirror can serve too.
export MILLRACE_EXTENSION_SOURCE ?= pypi
export AWS_EC2_METADATA_DISABLED := true
export DO_NOT_TRACK := 1

VERSION ?= $(shell sed -n 's/^appVersion: //p' charts/millrace/Chart.yaml)

.PHONY: help build dist web demo image test test-long fuzz chaos bench lint prerequisites servers downloads

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: prerequisites ## Build millrace, dispatcher and worker into bin/
	go build -o bin/ ./cmd/...

dist: ## Build the release archive for this system into dist/
	scripts/dist.sh "$(VERSION)" dist

web: ## Bundle the pages after a change in web/
	scripts/bundle-web.sh

demo: prerequisites ## Run the example pipeline against its bundled API
	go build -o bin/ ./cmd/millrace
	examples/shop/demo.sh

image: ## Build the container image; IMAGE=<name:tag> names it
	docker build --build-arg VERSION="$(VERSION)" --tag "$(or $(IMAGE),millrace:$(VERSION))" .

# Results are not cached, because Go cannot see that the black-box tests depend on the programs.
# Many of those wait for servers, so more run at once than there are cores, and they start first. `make lint` runs vet.
test: prerequisites servers ## Run the tests, slow cases scaled down
	go test -count=1 -vet=off -parallel 5 -timeout 27m ./test ./...

test-long: prerequisites servers ## Run the tests at full size, build and run the image, and run the services under the race detector
	@scripts/install-tools.sh buildah
	MILLRACE_TEST_LONG=1 go test -count=1 -timeout 4h ./...
	go test -count=1 -race ./internal/control/dispatcher ./internal/worker/scriptapi ./internal/worker/runner ./internal/protocol/eventlog ./pkg/jobs/...

fuzz: prerequisites ## Fuzz each parser in turn; FUZZTIME=<duration> for each, and ONLY=<pattern> picks some
	@set -e; grep -rEo --include='*_test.go' '^func Fuzz\w+' internal pkg | grep -E -e '$(or $(ONLY),.)' | sort | while IFS=': ' read -r file _ name; do \
		echo "$$name"; go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$name$$" -fuzztime $(or $(FUZZTIME),10s) -fuzzminimizetime 20x $(FLAGS); \
	done

chaos: prerequisites servers ## Run a fleet through 1,000 faults, then without each safeguard; SEED=<n> repeats a run
	go test -count=1 -timeout 3h -v ./test -run '^TestChaos' -artifacts -outputdir "$(CURDIR)/bin" \
		-chaos.faults $(or $(FAULTS),1000) -chaos.seed $(or $(SEED),$(shell date +%s))

bench: build ## Time Millrace beside its peers and the same work done bare; ONLY=<names> picks some
	@scripts/install-tools.sh ps postgres mysql mysqlbinlog kafka chromium
	go run ./bench -only "$(ONLY)" $(FLAGS)

lint: prerequisites ## Run the linters for Go, Python and TypeScript, and check the pages' bundle
	scripts/install-tools.sh golangci-lint
	PATH="$(CURDIR)/.tools/lint/bin:$$PATH" golangci-lint run --timeout 15m ./...
	scripts/lint-languages.sh

prerequisites:
	@scripts/install-tools.sh prerequisites

servers: downloads
	@scripts/install-tools.sh curl lsof oldest-nats fake-gcs-server versitygw

downloads:
	@scripts/install-tools.sh ps postgres postgres18 pgbouncer mysql mariadb minio azurite duckdb-azure kafka confluent elasticmq mosquitto rabbitmq chromium \
		helm kubernetes crds prometheus compose actionlint
