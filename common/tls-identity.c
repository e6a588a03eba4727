#include "common/tls-identity.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#define FILE_BYTES_MAX (1 << 20)

typedef STACK_OF(X509) Certificates;

static void certificates_free(Certificates *certificates) {
    sk_X509_pop_free(certificates, X509_free);
}

DEFINE_CLEANUP(Certificates, certificates_free)
DEFINE_CLEANUP(BIO, BIO_free)
DEFINE_CLEANUP(EVP_PKEY, EVP_PKEY_free)
DEFINE_CLEANUP(X509_STORE, X509_STORE_free)
DEFINE_CLEANUP(X509_STORE_CTX, X509_STORE_CTX_free)

static int read_text(const char *option, const char *path, char **ret, Status *status) {
    if (!path)
        return status_invalid(status, "%s is missing: TLS needs --tls-ca, --tls-cert and --tls-key", option);
    struct stat about;
    if (stat(path, &about) < 0)
        return status_invalid(status, "%s: Cannot read %s: %s", option, path, g_strerror(errno));
    /* A pipe would block a reload. */
    if (!S_ISREG(about.st_mode) || about.st_size > FILE_BYTES_MAX)
        return status_invalid(status, "%s: %s is not a regular file of at most 1 MiB", option, path);
    g_autoptr(GError) error = NULL;
    if (!g_file_get_contents(path, ret, NULL, &error))
        return status_invalid(status, "%s: Cannot read %s: %s", option, path,
                              error->code == G_FILE_ERROR_ACCES ? g_strerror(EACCES) : error->message);
    return 0;
}

static int parse_certificates(const char *option, const char *path, const char *text, Certificates **ret,
                              Status *status) {
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(text, -1);
    _cleanup_(certificates_freep) Certificates *certificates = sk_X509_new_null();
    for (X509 *certificate; (certificate = PEM_read_bio_X509(input, NULL, NULL, ""));)
        sk_X509_push(certificates, certificate);
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return status_invalid(status, "%s: A certificate in %s is damaged", option, path);
    if (sk_X509_num(certificates) <= 0)
        return status_invalid(status, "%s: %s holds no certificate in PEM format", option, path);
    *ret = g_steal_pointer(&certificates);
    return 0;
}

static int verify(const TlsFiles *files, Certificates *authorities, Certificates *chain, int purpose, Status *status) {
    _cleanup_(X509_STORE_freep) X509_STORE *store = X509_STORE_new();
    for (int i = 0; i < sk_X509_num(authorities); i++)
        X509_STORE_add_cert(store, sk_X509_value(authorities, i));
    _cleanup_(X509_STORE_CTX_freep) X509_STORE_CTX *context = X509_STORE_CTX_new();
    if (X509_STORE_CTX_init(context, store, sk_X509_value(chain, 0), chain) == 1 &&
        X509_STORE_CTX_set_purpose(context, purpose) == 1 && X509_verify_cert(context) == 1)
        return 0;
    return status_invalid(status, "--tls-cert: %s is not valid for a TLS %s under the authorities in %s: %s",
                          files->certificate, purpose == X509_PURPOSE_SSL_SERVER ? "server" : "client", files->ca,
                          X509_verify_cert_error_string(X509_STORE_CTX_get_error(context)));
}

static int check(const TlsFiles *files, TlsRole roles, const TlsIdentity *identity, Status *status) {
    _cleanup_(certificates_freep) Certificates *authorities = NULL, *chain = NULL;
    TRY(parse_certificates("--tls-ca", files->ca, identity->authorities, &authorities, status));
    TRY(parse_certificates("--tls-cert", files->certificate, identity->chain, &chain, status));

    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(identity->key, -1);
    /* Given a passphrase, even an empty one, OpenSSL does not prompt for it. */
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = PEM_read_bio_PrivateKey(input, NULL, NULL, "");
    if (!key)
        return status_invalid(status, "--tls-key: %s holds no private key in PEM format without a passphrase",
                              files->key);
    if (X509_check_private_key(sk_X509_value(chain, 0), key) != 1)
        return status_invalid(status, "--tls-key: %s is not the key of the certificate in %s", files->key,
                              files->certificate);
    if (roles & TLS_SERVER)
        TRY(verify(files, authorities, chain, X509_PURPOSE_SSL_SERVER, status));
    if (roles & TLS_CLIENT)
        TRY(verify(files, authorities, chain, X509_PURPOSE_SSL_CLIENT, status));
    return 0;
}

int tls_identity_load(const TlsFiles *files, TlsRole roles, TlsIdentity *ret, Status *status) {
    _cleanup_(tls_identity_clear) TlsIdentity identity = {0};
    TRY(read_text("--tls-ca", files->ca, &identity.authorities, status));
    TRY(read_text("--tls-cert", files->certificate, &identity.chain, status));
    TRY(read_text("--tls-key", files->key, &identity.key, status));
    int result = check(files, roles, &identity, status);
    ERR_clear_error(); /* Or gRPC, on this thread, would take these errors for its own. */
    TRY(result);
    *ret = identity;
    identity = (TlsIdentity){0};
    return 0;
}

void tls_identity_clear(TlsIdentity *identity) {
    g_clear_pointer(&identity->authorities, g_free);
    g_clear_pointer(&identity->chain, g_free);
    g_clear_pointer(&identity->key, g_free);
}

bool tls_identity_equal(const TlsIdentity *a, const TlsIdentity *b) {
    return g_str_equal(a->authorities, b->authorities) && g_str_equal(a->chain, b->chain) &&
           g_str_equal(a->key, b->key);
}

grpc_channel_credentials *tls_channel_credentials(const TlsIdentity *identity) {
    return grpc_ssl_credentials_create(identity->authorities,
                                       &(grpc_ssl_pem_key_cert_pair){identity->key, identity->chain}, NULL, NULL);
}
