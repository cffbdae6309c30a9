#include "_cgo_export.h"

int __real_mbedtls_sha256_update(void *context, const unsigned char *input, size_t size);

// The linker sends DuckDB's calls here. A short input is not worth a call into Go.
int __wrap_mbedtls_sha256_update(void *context, const unsigned char *input, size_t size) {
	if (size < 1024) {
		return __real_mbedtls_sha256_update(context, input, size);
	}
	return millraceHash(context, (void *)input, size);
}
