#include "kernels/io/spool.h"

#include <aio.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"

#define BUFFER_BYTES ((size_t)8 << 20)
#define DIRECT_ALIGNMENT 4096

struct Spool {
    struct aiocb request; /* Its size is 0 unless it is under way. */
    char *filling, *other;
    size_t filled;
    off_t offset; /* Of the one that is being filled. */
    char memory[2 * BUFFER_BYTES + DIRECT_ALIGNMENT];
};

static void set_direct(int fd, bool direct) {
    fcntl(fd, F_SETFL, direct ? O_DIRECT : 0);
}

Spool *spool_new(int fd) {
    STATUS(ignored);
    Spool *spool = memory_alloc(sizeof *spool, &ignored);
    if (!spool)
        return NULL;
    spool->request = (struct aiocb){.aio_fildes = fd, .aio_sigevent.sigev_notify = SIGEV_NONE};
    spool->filling = spool->memory + (-(uintptr_t)spool->memory & (DIRECT_ALIGNMENT - 1));
    spool->other = spool->filling + BUFFER_BYTES;
    spool->filled = spool->offset = 0;
    set_direct(fd, true);
    return spool;
}

/* For the end of the file, which is not aligned, and for what a direct write left. That gives the true error. */
static int write_through_cache(int fd, const char *data, size_t size, off_t offset) {
    set_direct(fd, false);
    for (ssize_t written; size > 0; data += written, size -= written, offset += written)
        TRY(written = TEMP_FAILURE_RETRY(pwrite(fd, data, size, offset)));
    return 0;
}

static int await_request(Spool *spool) {
    struct aiocb *request = &spool->request;
    size_t size = request->aio_nbytes;
    if (size == 0)
        return 0;
    while (aio_error(request) == EINPROGRESS)
        aio_suspend((const struct aiocb *[]){request}, 1, NULL);
    bool is_whole = aio_return(request) == (ssize_t)size;
    request->aio_nbytes = 0;
    return is_whole ? 0 : write_through_cache(request->aio_fildes, spool->other, size, request->aio_offset);
}

static int swap_buffers(Spool *spool) {
    TRY(await_request(spool));
    struct aiocb *request = &spool->request;
    char *full = spool->filling;
    request->aio_buf = full;
    request->aio_nbytes = BUFFER_BYTES;
    request->aio_offset = spool->offset;
    spool->filling = spool->other;
    spool->other = full;
    spool->filled = 0;
    spool->offset += BUFFER_BYTES;
    if (aio_write(request) == 0)
        return 0;
    request->aio_nbytes = 0;
    return -1;
}

int spool_write(Spool *spool, const void *data, size_t size) {
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = MIN(size - done, BUFFER_BYTES - spool->filled);
        memcpy(spool->filling + spool->filled, (const char *)data + done, piece);
        if ((spool->filled += piece) == BUFFER_BYTES)
            TRY(swap_buffers(spool));
    }
    return 0;
}

int spool_flush(Spool *spool) {
    TRY(await_request(spool));
    return write_through_cache(spool->request.aio_fildes, spool->filling, spool->filled, spool->offset);
}

void spool_free(Spool *spool) {
    if (spool)
        await_request(spool);
    memory_free(spool, sizeof *spool);
}
