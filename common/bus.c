#include "common/bus.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define INLINE_PAYLOAD_BYTES (128 << 10)
/* With these the reader can map the file and trust it to stay as it is. */
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)

char *bus_name_of(const char *instance) {
    GString *name = g_string_new(BUS_NAME_PREFIX);
    for (const char *at = instance; *at; at++)
        if (g_ascii_isalpha(*at) || *at == '_' || *at == '-' || (g_ascii_isdigit(*at) && at > instance))
            g_string_append_c(name, *at);
        else
            g_string_append_printf(name, "_%02x", (unsigned char)*at);
    return g_string_free(name, FALSE);
}

char *bus_camel_case(const char *words) {
    GString *name = g_string_new(NULL);
    for (const char *at = words; *at; at++)
        if (*at != '_')
            g_string_append_c(name, at == words || at[-1] == '_' ? g_ascii_toupper(*at) : g_ascii_tolower(*at));
    return g_string_free(name, FALSE);
}

char *bus_error_name(StatusCode code) {
    g_autofree char *name = bus_camel_case(status_code_name(code));
    return g_strconcat("org.flowd.Error.", name, NULL);
}

StatusCode bus_error_code(const char *name) {
    for (StatusCode code = STATUS_CANCELLED; code <= STATUS_UNAUTHENTICATED; code++) {
        g_autofree char *candidate = bus_error_name(code);
        if (g_strcmp0(candidate, name) == 0)
            return code;
    }
    return STATUS_OK;
}

static int fill_and_seal(int fd, const struct iovec *pieces, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (size_t done = 0; done < pieces[i].iov_len;) {
            ssize_t written = write(fd, (char *)pieces[i].iov_base + done, pieces[i].iov_len - done);
            if (written < 0)
                return -errno;
            done += written;
        }
    return fcntl(fd, F_ADD_SEALS, SEALS) < 0 ? -errno : 0;
}

static int append_memfd(sd_bus_message *message, const struct iovec *pieces, size_t count) {
    int fd = memfd_create("flowd-payload", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -errno;
    int result = fill_and_seal(fd, pieces, count);
    if (result == 0)
        result = sd_bus_message_append(message, "v", "h", fd);
    close(fd);
    return result;
}

int bus_append_payload(sd_bus_message *message, const struct iovec *pieces, size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].iov_len;
    if (size > INLINE_PAYLOAD_BYTES)
        return append_memfd(message, pieces, count);
    int result;
    if ((result = sd_bus_message_open_container(message, SD_BUS_TYPE_VARIANT, "ay")) < 0 ||
        (result = sd_bus_message_append_array_iovec(message, SD_BUS_TYPE_BYTE, pieces, count)) < 0)
        return result;
    return sd_bus_message_close_container(message);
}

static int read_memfd(sd_bus_message *message, GBytes **ret) {
    int fd, result = sd_bus_message_read(message, "v", "h", &fd);
    if (result < 0)
        return result;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS)
        return -EBADF;
    g_autoptr(GMappedFile) file = g_mapped_file_new_from_fd(fd, FALSE, NULL);
    if (!file)
        return -ENOMEM;
    *ret = g_mapped_file_get_bytes(file);
    return 0;
}

int bus_read_payload(sd_bus_message *message, GBytes **ret) {
    if (sd_bus_message_verify_type(message, SD_BUS_TYPE_VARIANT, "h") > 0)
        return read_memfd(message, ret);
    const void *data;
    size_t size;
    int result;
    if ((result = sd_bus_message_enter_container(message, SD_BUS_TYPE_VARIANT, "ay")) < 0 ||
        (result = sd_bus_message_read_array(message, SD_BUS_TYPE_BYTE, &data, &size)) < 0)
        return result;
    *ret = g_bytes_new(data, size);
    return 0;
}
