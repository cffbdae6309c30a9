#!/usr/bin/env bash
# Makes sure that each named tool is there, installing it under .tools/ if it can.
# Usage: install-tools.sh [prerequisites] [ps] [postgres] [postgres18] [pgbouncer] [minio] [azurite] [fake-gcs-server] [duckdb-azure]
#                         [kafka] [confluent] [elasticmq] [mosquitto] [rabbitmq] [chromium] [helm] [kubernetes] [crds] [prometheus] [compose]
#                         [versitygw] [buildah] [actionlint] [golangci-lint] [curl] [lsof] [oldest-nats] [mysql] [mariadb] [mysqlbinlog]
set -euo pipefail
tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"

postgres18_version=18.6
mysql_version=8.4.2
minio_version=2025.01.20.14.49.07
versitygw_version=1.8.0
azurite_version=3.35.0
fake_gcs_version=1.56.1
kafka_version=4.4.0
confluent_version=2.16.2
elasticmq_version=1.7.1
oldest_nats_version=2.10.27
mosquitto_version=2.0.20
rabbitmq_version=4.2.5
helm_version=4.2.0
kubernetes_version=1.34.3
etcd_version=3.4.16
keda_version=2.20.1
prometheus_operator_version=0.92.1
prometheus_version=2.34.0
compose_version=5.5.1
lint_version=2.12.2

has() {
	command -v "$1" >/dev/null && return
	for dir in "$tools"/*/bin "$tools"/*/sbin /usr/sbin /usr/lib/postgresql/*/bin; do
		[ -x "$dir/$1" ] && return
	done
	return 1
}

# from_conda FOLDER PACKAGE
from_conda() {
	for installer in micromamba mamba conda; do
		if command -v "$installer" >/dev/null; then
			echo "Installing $2 from conda-forge into .tools/$1" >&2
			"$installer" create --quiet --yes --prefix "$tools/$1" --override-channels --channel conda-forge "$2" >&2 && return
		fi
	done
	return 1
}

# from_go FOLDER MODULE
from_go() {
	echo "Building $2 into .tools/$1" >&2
	GOBIN="$tools/$1/bin" go install "$2"
}

# beside_module FOLDER MODULE VERSION TAGS builds a program with this module's versions of the libraries that both use,
# so that Go's cache serves those. The other packages are left unoptimised, which is quicker.
beside_module() (
	echo "Building $2@$3 into .tools/$1" >&2
	scratch="$(mktemp -d)" && trap 'rm -rf "$scratch"' EXIT &&
		cd "$(dirname "$tools")" && go list -deps -test ./... >"$scratch/shared" && cp go.mod go.sum "$scratch" && cd "$scratch" || exit
	go get "$2@$3" 2>log || { cat log >&2 && exit 1; }
	flags=()
	for package in $(go list -deps -tags "$4" "$2" | grep -vxFf shared); do
		flags+=(-gcflags "$package=-N -l -dwarf=false")
	done
	GOBIN="$tools/$1/bin" go install -tags "$4" "${flags[@]}" -ldflags '-s -w' "$2"
)

# from_module FOLDER MODULE FILE... copies files out of a Go module, and compiles nothing.
from_module() {
	local source file
	[ -f "$tools/$1/$(basename "${!#}")" ] && return
	echo "Copying files of $2 into .tools/$1" >&2
	source="$(cd / && go mod download -json "$2" | sed -n 's/^\t"Dir": "\(.*\)",$/\1/p')" && mkdir -p "$tools/$1" || return 1
	for file in "${@:3}"; do
		install -m 644 "$source/$file" "$tools/$1/" || return 1
	done
}

# from_npm FOLDER PACKAGE
from_npm() {
	echo "Installing $2 from npm into .tools/$1" >&2
	npm install --global --prefix "$tools/$1" --ignore-scripts --no-audit --no-fund --loglevel error "$2" >&2
}

# from_maven FOLDER GROUP ARTIFACT VERSION leaves the jar and those that it needs in the folder's lib/.
from_maven() {
	has java || from_conda java openjdk=17 || from_apt default-jre-headless || return 1
	[ -d "$tools/$1/lib" ] && return
	has mvn || from_conda maven maven || from_apt maven || return 1
	echo "Installing $3 from Maven Central into .tools/$1" >&2
	mkdir -p "$tools/$1"
	cat >"$tools/$1/pom.xml" <<-POM
		<project>
		  <modelVersion>4.0.0</modelVersion><groupId>millrace</groupId><artifactId>$1</artifactId><version>1</version>
		  <dependencies>
		    <dependency><groupId>$2</groupId><artifactId>$3</artifactId><version>$4</version></dependency>
		  </dependencies>
		</project>
	POM
	# The folder gets its name last, so that an install that was cut short is made again.
	PATH="$PATH:$tools/java/bin:$tools/maven/bin" MAVEN_OPTS="${MAVEN_OPTS:-} -XX:TieredStopAtLevel=1" \
		mvn --batch-mode --quiet --file "$tools/$1/pom.xml" dependency:copy-dependencies -DoutputDirectory=partial >&2 &&
		mv "$tools/$1/partial" "$tools/$1/lib"
}

# from_apt PACKAGE...
from_apt() {
	[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return 1
	echo "Installing $* with apt-get" >&2
	apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@"
}

status=0
lacks() {
	echo "$1 is missing, and could not be installed: $2" >&2
	status=1
}

for tool in "$@"; do
	case "$tool" in
	prerequisites)
		has go || lacks Go "install Go 1.26 or later"
		has "${CC:-cc}" || has gcc || lacks "A C compiler" "install gcc or clang"
		has "${CXX:-c++}" || has g++ || lacks "The C++ library, which DuckDB links with," "install g++ or clang++"
		has python3 || lacks Python "install Python 3.10 or later, with pip"
		has npm || lacks npm "install Node.js"
		;;
	ps)
		has ps || from_apt procps || lacks ps "install procps"
		;;
	curl | lsof)
		has "$tool" || from_apt "$tool" || lacks "$tool" "install it"
		;;
	oldest-nats)
		has nats-server-oldest || { from_go oldest-nats "github.com/nats-io/nats-server/v2@v$oldest_nats_version" &&
			mv "$tools/oldest-nats/bin/nats-server" "$tools/oldest-nats/bin/nats-server-oldest"; } ||
			lacks "NATS $oldest_nats_version" "check that Go can reach its module proxy"
		;;
	postgres)
		has initdb || from_conda postgres postgresql || from_apt postgresql ||
			lacks "The PostgreSQL server" "install it, or micromamba, and run this again"
		;;
	postgres18)
		# One folder deeper than the others, so that it is never taken for the default server.
		[ -x "$tools/versions/postgres18/bin/initdb" ] || [ -x /usr/lib/postgresql/18/bin/initdb ] ||
			from_conda versions/postgres18 "postgresql=$postgres18_version" || from_apt postgresql-18 ||
			lacks "PostgreSQL 18" "install micromamba, and run this again"
		;;
	mysql)
		# The mysqld on PATH may be MariaDB's.
		[ -x "$tools/mysql/bin/mysqld" ] || from_conda mysql "mysql-server=$mysql_version" ||
			lacks "The MySQL server" "install micromamba, and run this again"
		;;
	mysqlbinlog)
		[ -x "$tools/mysql-client/bin/mysqlbinlog" ] || from_conda mysql-client "mysql-client=$mysql_version" ||
			lacks mysqlbinlog "install micromamba, and run this again"
		;;
	mariadb)
		has mariadbd || from_apt mariadb-server-core ||
			lacks "The MariaDB server" "put mariadbd on PATH (on Debian: apt-get install mariadb-server-core), and run this again"
		;;
	pgbouncer)
		has pgbouncer || from_apt pgbouncer || lacks PgBouncer "put pgbouncer on PATH (on Debian: apt-get install pgbouncer), and run this again"
		;;
	minio)
		has minio || from_conda servers "minio-server=$minio_version" || from_go servers github.com/minio/minio@latest ||
			lacks "The MinIO server" "put minio on PATH, or install micromamba, and run this again"
		;;
	versitygw)
		has versitygw || beside_module servers github.com/versity/versitygw/cmd/versitygw "v$versitygw_version" "" ||
			lacks "The Versity S3 Gateway" "put versitygw on PATH, and run this again"
		;;
	buildah)
		{ has buildah && has debootstrap; } || from_apt buildah debootstrap ||
			lacks "Buildah or debootstrap" "install both, and run this again as root"
		;;
	azurite)
		has azurite-blob || from_npm azurite "azurite@$azurite_version" ||
			lacks "Azurite, the Azure emulator," "put azurite-blob on PATH, and run this again"
		;;
	fake-gcs-server)
		has fake-gcs-server || beside_module servers github.com/fsouza/fake-gcs-server "v$fake_gcs_version" disable_grpc_modules ||
			lacks "The Google Cloud Storage emulator" "put fake-gcs-server on PATH, and run this again"
		;;
	duckdb-azure)
		# Millrace never loads this extension. The tests give it to a stock DuckDB, which checks its signature.
		version="$(sed -n 's/^const DuckDBVersion = "v\(.*\)"/\1/p' "$(dirname "$tools")/internal/engine/extensions/extensions.go")"
		[ -d "$tools/duckdb-azure-v$version" ] ||
			python3 -m pip install --quiet --no-deps --only-binary :all: --target "$tools/duckdb-azure-v$version" "duckdb-extension-azure==$version" ||
			lacks "DuckDB's azure extension" "check that pip works, and run this again"
		;;
	kafka)
		from_maven kafka org.apache.kafka kafka_2.13 "$kafka_version" ||
			lacks "Apache Kafka" "install Java 17 or later and Maven, and run this again"
		;;
	confluent)
		# The folder gets its name last, so that an install that was cut short is made again.
		[ -d "$tools/confluent/packages" ] || { rm -rf "$tools/confluent" &&
			python3 -m pip install --quiet --no-compile --target "$tools/confluent/partial" "confluent-kafka[avro,json,protobuf]==$confluent_version" &&
			mv "$tools/confluent/partial" "$tools/confluent/packages"; } ||
			lacks "Confluent's Python client" "check that pip works, and run this again"
		;;
	elasticmq)
		from_maven elasticmq org.elasticmq elasticmq-server_2.13 "$elasticmq_version" ||
			lacks "ElasticMQ, the SQS emulator," "install Java 17 or later and Maven, and run this again"
		;;
	mosquitto)
		has mosquitto || from_conda mosquitto "mosquitto=$mosquitto_version" || from_apt mosquitto ||
			lacks Mosquitto "put mosquitto on PATH, or install micromamba, and run this again"
		;;
	rabbitmq)
		has rabbitmq-server || from_conda rabbitmq "rabbitmq-server=$rabbitmq_version" || from_apt rabbitmq-server ||
			lacks RabbitMQ "put rabbitmq-server on PATH, or install micromamba, and run this again"
		;;
	chromium)
		has chromium || from_apt chromium fonts-dejavu-core ||
			lacks Chromium "put chromium on PATH (on Debian: apt-get install chromium fonts-dejavu-core), and run this again"
		;;
	helm)
		has helm || from_conda helm "kubernetes-helm=$helm_version" ||
			lacks Helm "put helm on PATH, or install micromamba, and run this again"
		;;
	kubernetes)
		has kube-apiserver || from_conda kubernetes "kubernetes-server=$kubernetes_version" ||
			lacks "The Kubernetes API server" "put kube-apiserver on PATH, or install micromamba, and run this again"
		has kubectl || from_conda kubectl "kubernetes-client=$kubernetes_version" ||
			lacks kubectl "put kubectl on PATH, or install micromamba, and run this again"
		has etcd || from_conda etcd "etcd=$etcd_version" || from_apt etcd-server ||
			lacks etcd "put etcd on PATH, or install micromamba, and run this again"
		;;
	crds)
		from_module crds "github.com/kedacore/keda/v2@v$keda_version" \
			config/crd/bases/keda.sh_scaledobjects.yaml schema/generated/scalers-schema.json ||
			lacks "KEDA's schema" "check that go mod download works, and run this again"
		from_module crds "github.com/prometheus-operator/prometheus-operator@v$prometheus_operator_version" \
			example/prometheus-operator-crd/monitoring.coreos.com_{servicemonitors,prometheusrules}.yaml ||
			lacks "The Prometheus Operator's schema" "check that go mod download works, and run this again"
		;;
	prometheus)
		has prometheus || from_conda prometheus "prometheus=$prometheus_version" ||
			lacks Prometheus "put prometheus on PATH, or install micromamba, and run this again"
		;;
	compose)
		[ -x "$tools/compose/bin/docker-compose" ] || from_conda compose "docker-compose=$compose_version" || has docker-compose ||
			lacks "Docker Compose" "put docker-compose on PATH, or install micromamba, and run this again"
		;;
	actionlint)
		has actionlint || from_conda actionlint actionlint || from_go actionlint github.com/rhysd/actionlint/cmd/actionlint@latest ||
			lacks actionlint "put actionlint on PATH, or install micromamba, and run this again"
		;;
	golangci-lint)
		[ -x "$tools/lint/bin/golangci-lint" ] || from_conda lint "golangci-lint=$lint_version" ||
			from_go lint "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$lint_version" ||
			lacks golangci-lint "put version $lint_version in .tools/lint/bin"
		;;
	*)
		echo "unknown tool: $tool" >&2
		exit 2
		;;
	esac
done
exit "$status"
