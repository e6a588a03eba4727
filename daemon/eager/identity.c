#include "daemon/eager/identity.h"

#include <stdlib.h>

static void add_count(GString *identity, size_t count) {
    g_string_append_len(identity, (const char *)&count, sizeof count);
}

void identity_add_text(GString *identity, const char *text) {
    g_string_append_len(identity, text, (gssize)strlen(text) + 1);
}

static void add_message(GString *identity, const ProtobufCMessage *message) {
    size_t size = protobuf_c_message_get_packed_size(message);
    add_count(identity, size);
    g_string_set_size(identity, identity->len + size);
    protobuf_c_message_pack(message, (uint8_t *)identity->str + identity->len - size);
}

static void add_functions(GString *identity, NameAttrList *const *functions, size_t count) {
    add_count(identity, count);
    for (size_t i = 0; i < count; i++) {
        identity_add_text(identity, functions[i]->name);
        identity_add_attrs(identity, functions[i]->attr, functions[i]->n_attr);
    }
}

static void add_value(GString *identity, const AttrValue *value) {
    g_string_append_c(identity, (char)value->value_case);
    if (value->value_case == ATTR_VALUE__VALUE_FUNC) {
        add_functions(identity, &value->func, 1);
    } else if (value->value_case == ATTR_VALUE__VALUE_LIST) {
        AttrList others = *value->list;
        others.n_func = 0;
        add_message(identity, &others.base);
        add_functions(identity, value->list->func, value->list->n_func);
    } else {
        add_message(identity, &value->base);
    }
}

static int compare_attrs(const void *a, const void *b, void *unused) {
    return strcmp((*(Attr *const *)a)->key, (*(Attr *const *)b)->key);
}

void identity_add_attrs(GString *identity, Attr *const *attrs, size_t count) {
    g_autofree Attr **sorted = g_memdup2(attrs, count * sizeof *attrs);
    g_qsort_with_data(sorted, (int)count, sizeof *sorted, compare_attrs, NULL); /* Stable: the last of a name counts. */
    add_count(identity, count);
    for (size_t i = 0; i < count; i++) {
        identity_add_text(identity, sorted[i]->key);
        add_value(identity, sorted[i]->value ?: &(AttrValue)ATTR_VALUE__INIT);
    }
}

static int compare_strings(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void add_pairs(GString *identity, StringPair *const *pairs, size_t count) {
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < count; i++)
        g_ptr_array_add(lines, g_strconcat(pairs[i]->key, "=", pairs[i]->value, NULL));
    g_ptr_array_sort(lines, compare_strings);
    add_count(identity, count);
    for (size_t i = 0; i < count; i++)
        identity_add_text(identity, lines->pdata[i]);
}

static GString *function_identity(const FunctionDef *function) {
    GString *identity = g_string_new(NULL);
    add_message(identity, &function->signature->base);
    add_pairs(identity, function->ret, function->n_ret);
    add_pairs(identity, function->control_ret, function->n_control_ret);
    for (size_t i = 0; i < function->n_node_def; i++) {
        NodeDef bare = *function->node_def[i];
        identity_add_attrs(identity, bare.attr, bare.n_attr);
        bare.n_attr = bare.base.n_unknown_fields = 0;
        add_message(identity, &bare.base);
    }
    return identity;
}

bool functions_identical(const FunctionDef *a, const FunctionDef *b) {
    g_autoptr(GString) first = function_identity(a);
    g_autoptr(GString) second = function_identity(b);
    return g_string_equal(first, second);
}
