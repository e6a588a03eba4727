#pragma once

#include <check.h>
#include <stdlib.h>

#include "common/status.h"

#define assert_ok(expression, status) ck_assert_msg((expression) >= 0, "%s", (status)->message)
#define assert_error(status, expected_code, fragment) \
    ck_assert_msg((status)->code == (expected_code) && strstr((status)->message, fragment), "got %s: %s", \
                  status_code_name((status)->code), (status)->message ?: "")

/* Returns the exit status. */
static inline int unit_run(const char *name, TCase *tests) {
    Suite *suite = suite_create(name);
    tcase_set_timeout(tests, 60);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Defines main() to run the tests given. */
#define UNIT_MAIN(name, ...) \
    int main(void) { \
        TCase *tests = tcase_create(name); \
        for (const TTest **test = (const TTest *[]){__VA_ARGS__, NULL}; *test; test++) \
            tcase_add_test(tests, *test); \
        return unit_run(name, tests); \
    }
