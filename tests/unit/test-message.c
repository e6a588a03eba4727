#include <grpc/slice_buffer.h>

#include "common/memory.h"
#include "daemon/rpc/message.h"
#include "kernels/collections/variant-proto.h"
#include "kernels/collections/variant.h"
#include "kernels/tensor-proto.h"
#include "tests/unit/unit.h"

#define LARGE_COUNT 10000

static Tensor *counting(int64_t count) {
    STATUS(status);
    Tensor *tensor = tensor_new(DT_INT32, SHAPE(count), &status);
    for (int64_t i = 0; i < count; i++)
        tensor_set_index(tensor, i, i);
    return tensor;
}

static grpc_byte_buffer *encode(Tensor *tensor) {
    STATUS(status);
    _unref_ MessageMemory *memory = message_memory_new();
    NamedTensorProto named = NAMED_TENSOR_PROTO__INIT;
    named.name = "x";
    named.tensor = tensor_to_proto(tensor, &memory->arena, &status);
    return message_encode(&named.base, memory, &status);
}

static GByteArray *flatten(grpc_byte_buffer *buffer) {
    GByteArray *bytes = g_byte_array_new();
    const grpc_slice_buffer *slices = &buffer->data.raw.slice_buffer;
    for (size_t i = 0; i < slices->count; i++)
        g_byte_array_append(bytes, GRPC_SLICE_START_PTR(slices->slices[i]), GRPC_SLICE_LENGTH(slices->slices[i]));
    grpc_byte_buffer_destroy(buffer);
    return bytes;
}

/* Cuts the bytes into slices of random sizes first. */
static Tensor *decode(const uint8_t *bytes, size_t size, GRand *random, Status *status) {
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(NULL, 0);
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = g_rand_int_range(random, 0, g_rand_boolean(random) ? 4 : 5000);
        piece = MIN(size - done, piece);
        grpc_slice_buffer_add_indexed(&buffer->data.raw.slice_buffer,
                                      grpc_slice_from_copied_buffer((const char *)bytes + done, piece));
    }
    ARENA(arena);
    const NamedTensorProto *named = message_decode(buffer, &named_tensor_proto__descriptor, &arena, status);
    grpc_byte_buffer_destroy(buffer);
    return named ? tensor_from_proto(named->tensor, status) : NULL;
}

START_TEST(a_large_tensor_leaves_without_a_copy) {
    _cleanup_(tensor_unrefp) Tensor *tensor = counting(LARGE_COUNT);
    grpc_byte_buffer *buffer = encode(tensor);
    const grpc_slice_buffer *slices = &buffer->data.raw.slice_buffer;
    ck_assert_uint_eq(slices->count, 2);
    ck_assert_ptr_eq(GRPC_SLICE_START_PTR(slices->slices[1]), tensor->data);
    ck_assert(!tensor_exclusive(tensor));
    grpc_byte_buffer_destroy(buffer);
    ck_assert(tensor_exclusive(tensor));
}
END_TEST

START_TEST(slicing_does_not_matter) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 200; round++) {
        STATUS(status);
        _cleanup_(tensor_unrefp) Tensor *sent = counting(g_rand_int_range(random, 0, round % 2 ? LARGE_COUNT : 9));
        g_autoptr(GByteArray) bytes = flatten(encode(sent));
        _cleanup_(tensor_unrefp) Tensor *received = decode(bytes->data, bytes->len, random, &status);
        ck_assert_msg(received, "%s", status.message);
        ck_assert(shape_equal(&received->shape, &sent->shape) && tensor_exclusive(received));
        ck_assert_uint_eq((uintptr_t)received->data % MEMORY_ALIGNMENT, 0);
        ck_assert_mem_eq(received->data, sent->data, tensor_bytes(sent));
    }
}
END_TEST

START_TEST(a_cut_message_is_refused) {
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    _cleanup_(tensor_unrefp) Tensor *sent = counting(LARGE_COUNT);
    g_autoptr(GByteArray) bytes = flatten(encode(sent));
    for (size_t size = 0; size < bytes->len; size += 1 + size / 8) {
        STATUS(status);
        ck_assert_ptr_null(decode(bytes->data, size, random, &status));
        ck_assert_int_eq(status.code, STATUS_INVALID_ARGUMENT);
    }
}
END_TEST

START_TEST(a_sender_cannot_supply_an_address) {
    STATUS(status);
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    int32_t value = 7;
    TensorProto forged = TENSOR_PROTO__INIT;
    forged.dtype = DT_INT32;
    forged.tensor_content = (ProtobufCBinaryData){sizeof value, (uint8_t *)&value};
    forged.lifted_content = 0x1000;
    NamedTensorProto named = NAMED_TENSOR_PROTO__INIT;
    named.tensor = &forged;
    g_autoptr(GByteArray) bytes = flatten(message_encode(&named.base, NULL, &status));
    _cleanup_(tensor_unrefp) Tensor *received = decode(bytes->data, bytes->len, random, &status);
    ck_assert_int_eq(tensor_index(received, 0), value);
}
END_TEST

/* Nothing touches its pages. */
static Tensor *over_2_gib(void) {
    STATUS(status);
    Tensor *tensor = tensor_new(DT_UINT8, SHAPE((int64_t)INT32_MAX + 1), &status);
    ck_assert_msg(tensor, "%s", status.message);
    return tensor;
}

START_TEST(a_tensor_over_2_gib_is_not_parsed) {
    STATUS(status);
    _cleanup_(tensor_unrefp) Tensor *bytes = over_2_gib();
    ck_assert_ptr_null(tensor_parse(bytes->data, bytes->count, &status));
    assert_error(&status, STATUS_INVALID_ARGUMENT, "2 GiB");
}
END_TEST

START_TEST(a_variant_that_could_not_be_read_is_not_written) {
    STATUS(status);
    _cleanup_(tensor_unrefp) Tensor *item = over_2_gib(), *holder = tensor_new(DT_VARIANT, SHAPE(), &status);
    Variant *optional = variant_new(VARIANT_OPTIONAL, NULL, &status);
    tensor_set_object(holder, 0, optional);
    assert_ok(items_append(&optional->items, item, &status), &status);
    ck_assert_ptr_null(variants_encode(holder, &status));
    assert_error(&status, STATUS_RESOURCE_EXHAUSTED, "2 GiB");
}
END_TEST

UNIT_MAIN("message", a_large_tensor_leaves_without_a_copy, slicing_does_not_matter, a_cut_message_is_refused,
          a_sender_cannot_supply_an_address, a_tensor_over_2_gib_is_not_parsed,
          a_variant_that_could_not_be_read_is_not_written)
