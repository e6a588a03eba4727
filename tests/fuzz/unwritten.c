#include "tests/fuzz/unwritten.h"

#include <string.h>

#include "kernels/tensor-proto.h"

#define USUAL_FILLER "\xbe\xbe\xbe\xbe"
#define OTHER_FILLER "\xf1\xf1\xf1\xf1"

/* gcc has the function, but not its header. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
int __sanitizer_install_malloc_and_free_hooks(void (*made)(void *, size_t), void (*freed)(void *));

static atomic_bool is_rerun;
static bool saw_usual, saw_other;

static void change_filler(void *block, size_t size) {
    for (char *byte = block; is_rerun && byte < (char *)block + size && *byte == *USUAL_FILLER; byte++)
        *byte = *OTHER_FILLER;
}

static void ignore(void *block) {
}

static __attribute__((constructor)) void install_hooks(void) {
    __sanitizer_install_malloc_and_free_hooks(change_filler, ignore);
}

static bool holds(const TensorProto *proto, const char *filler) {
    const ProtobufCBinaryData *bytes = &proto->tensor_content;
    return bytes->len > 0 && memmem(bytes->data, bytes->len, filler, strlen(filler));
}

void unwritten_look(Tensor *output, const char *op) {
    ARENA(arena);
    STATUS(status);
    const TensorProto *proto = tensor_to_proto(output, &arena, &status);
    if (!proto)
        return;
    if (is_rerun && holds(proto, OTHER_FILLER))
        g_error("Finding: part of an output of %s was never written", op);
    saw_usual |= holds(proto, USUAL_FILLER);
    saw_other |= holds(proto, OTHER_FILLER);
}

bool unwritten_needs_rerun(void) {
    is_rerun = !is_rerun && saw_usual && !saw_other;
    saw_usual = saw_other = false;
    return is_rerun;
}
