/* Replays the graphs in findings/, which are apart by empty lines. The outcome of a step is "CODE: message" or its
 * results, and must contain what the step expects. A step that expects nothing must succeed. */
#include "common/memory.h"
#include "tests/fuzz/notation.h"
#include "tests/fuzz/trial.h"
#include "tests/unit/unit.h"

#define PATIENCE_MS 30000

static GPtrArray *findings;
static GString *surprises;
static int expectations_met;

static void compare(const Outcome *outcome) {
    g_autoptr(GString) text = g_string_new(NULL);
    if (outcome->status->code)
        g_string_printf(text, "%s: %s", status_code_name(outcome->status->code), outcome->status->message);
    for (int i = 0; i < outcome->n_results; i++)
        notation_write_tensor(g_string_append(text, i > 0 ? ", " : ""), outcome->results[i]);
    const AttrValue *expected = attr_find(outcome->node, "_expect");
    if (expected ? strstr(text->str, (char *)expected->s.data) != NULL : !outcome->status->code)
        expectations_met += expected != NULL;
    else
        g_string_append_printf(surprises, "%s gave %.300s\n", outcome->node->op_name, text->str);
}

START_TEST(replay) {
    const char *text = findings->pdata[_i];
    g_auto(GStrv) between_expectations = g_strsplit(text, " => ", -1);
    STATUS(status);
    surprises = g_string_new(NULL);
    g_thread_pool_set_max_unused_threads(0); /* A thread keeps small blocks until it ends. */
    trials_start(PATIENCE_MS);
    assert_ok(trial_run(notation_read(text), compare, &status), &status);
    trials_stop();
    edit_end();
    memory_trim();
    ck_assert_msg(trials_released_all(), "%.1000s\nIt leaks %zu bytes", text, memory_used());
    ck_assert_msg(surprises->len == 0, "%.1000s\n%s", text, surprises->str);
    ck_assert_msg(expectations_met > 0 && expectations_met == (int)g_strv_length(between_expectations) - 1,
                  "%.1000s\nOnly a node that nothing reads can expect something, and one must", text);
}
END_TEST

int main(void) {
    g_autofree char *path = g_build_filename(g_getenv("srcdir") ?: ".", "tests/fuzz/findings", NULL);
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    findings = g_ptr_array_new();
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *file = g_build_filename(path, name, NULL), *text = NULL;
        if (!g_file_get_contents(file, &text, NULL, NULL))
            g_error("Cannot read %s", file);
        g_autofree char **parts = g_strsplit(text, "\n\n", -1);
        for (char **part = parts; *part; part++)
            g_ptr_array_add(findings, *part);
    }
    if (findings->len == 0)
        g_error("There is nothing in %s", path);
    TCase *tests = tcase_create("findings");
    tcase_add_loop_test(tests, replay, 0, (int)findings->len);
    return unit_run("findings", tests);
}
