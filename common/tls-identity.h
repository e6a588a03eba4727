/* What one end of a mutual TLS connection needs: its certificate and key, and the authorities that it trusts. */
#pragma once

#include <grpc/grpc_security.h>

#include "common/status.h"

typedef struct TlsFiles {
    char *ca, *certificate, *key;
} TlsFiles;

static inline bool tls_is_wanted(const TlsFiles *files) {
    return files->ca || files->certificate || files->key;
}

/* PEM text. */
typedef struct TlsIdentity {
    char *authorities, *chain, *key;
} TlsIdentity;

typedef enum TlsRole { TLS_CLIENT = 1 << 0, TLS_SERVER = 1 << 1 } TlsRole;

/* gRPC finds fault with these only in a handshake, and names no file. So this checks that the key is the certificate's,
 * and that the authorities vouch for the certificate, today and in these roles. */
int tls_identity_load(const TlsFiles *files, TlsRole roles, TlsIdentity *ret, Status *status);
void tls_identity_clear(TlsIdentity *identity);
bool tls_identity_equal(const TlsIdentity *a, const TlsIdentity *b);

/* A channel with these accepts only a server whose certificate names the host that was dialled. */
grpc_channel_credentials *tls_channel_credentials(const TlsIdentity *identity);
