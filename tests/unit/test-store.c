#include <glib/gstdio.h>

#include "daemon/coordination/store.h"
#include "tests/unit/unit.h"

static int list_name(void *names, const char *group, const char *name, GBytes *value, Status *status) {
    g_string_append_printf(names, "%s ", name);
    return 0;
}

START_TEST(a_prefix_erases_its_names_whatever_their_bytes) {
    static const char *const names[] = {"j\xff", "k", "k\x01", "ka", "k\xff", "k\xff\xff", "l"};
    STATUS(status);
    g_autoptr(GArray) changes = changes_new();
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        g_array_append_vals(changes, &(Change){"group", g_strdup(names[i]), g_bytes_new(NULL, 0)}, 1);
    g_array_append_vals(changes, &(Change){"group", g_strdup("k"), .is_prefix = true}, 1);
    g_autofree char *directory = g_dir_make_tmp(NULL, NULL), *file = g_build_filename(directory, STORE_FILE, NULL);
    Store *store = store_new(directory);
    assert_ok(store_commit(store, changes, &status), &status);
    store_free(store);

    g_autoptr(GString) left = g_string_new(NULL);
    store = store_new(directory);
    assert_ok(store_load(store, list_name, left, &status), &status);
    store_free(store);
    g_unlink(file);
    g_rmdir(directory);
    ck_assert_str_eq(left->str, "j\xff l ");
}
END_TEST

UNIT_MAIN("store", a_prefix_erases_its_names_whatever_their_bytes)
