#include "daemon/cluster/cluster.h"
#include "daemon/graph/device.h"
#include "tests/unit/unit.h"

static Cluster *parse(const char *spec) {
    STATUS(status);
    Cluster *cluster = cluster_from_spec(spec, &status);
    ck_assert_msg(cluster, "%s", status.message);
    return cluster;
}

static Cluster *mixed_cluster(void) {
    STATUS(status);
    Cluster *cluster = parse("worker|w0:1;w1:2;[fd00::3]:3,idle|,ps|p0:4");
    ClusterJob *sparse = cluster_add_job(cluster, "sparse", &status);
    assert_ok(cluster_add_task(cluster, sparse, 7, "s7:5", &status), &status);
    assert_ok(cluster_add_task(cluster, sparse, 2, "s2:6", &status), &status);
    return cluster;
}

START_TEST(lookups) {
    STATUS(status);
    _unref_ Cluster *cluster = mixed_cluster();
    ck_assert_uint_eq(cluster_job(cluster, "worker", &status)->tasks->len, 3);
    ck_assert_uint_eq(cluster_job(cluster, "idle", &status)->tasks->len, 0);
    ck_assert_str_eq(cluster_task(cluster, "worker", 2, &status)->address, "[fd00::3]:3");
    ck_assert_str_eq(cluster_task(cluster, "sparse", 7, &status)->name, "/job:sparse/replica:0/task:7");

    ck_assert_ptr_null(cluster_task(cluster, "sparse", 3, &status));
    assert_error(&status, STATUS_INVALID_ARGUMENT, "no task with index 3: it has 2 tasks");
    ck_assert_ptr_null(cluster_task(cluster, "chief", 0, &status));
    assert_error(&status, STATUS_INVALID_ARGUMENT, "'chief' is not in the cluster, which has 'idle', 'ps'");

    g_autoptr(GPtrArray) tasks = cluster_tasks(cluster);
    const char *in_order[] = {"p0:4", "s2:6", "s7:5", "w0:1", "w1:2", "[fd00::3]:3"};
    ck_assert_uint_eq(tasks->len, G_N_ELEMENTS(in_order));
    for (size_t i = 0; i < G_N_ELEMENTS(in_order); i++)
        ck_assert_str_eq(((ClusterTask *)tasks->pdata[i])->address, in_order[i]);
}
END_TEST

START_TEST(equality) {
    const struct {
        const char *a, *b;
        bool equal;
    } cases[] = {
        {"", "", true},
        {"a|h:1,b|h:2", " b | h:2 ; , a|h:1,", true},
        {"", "a|", false},
        {"a|h:1", "b|h:1", false},
        {"a|h:1", "a|h:2", false},
        {"a|h:1", "a|h:1;h:2", false},
        {"a|h:1;h:2", "a|h:2;h:1", false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        _unref_ Cluster *a = parse(cases[i].a), *b = parse(cases[i].b);
        ck_assert_msg(cluster_equal(a, b) == cases[i].equal, "'%s' and '%s'", cases[i].a, cases[i].b);
    }

    STATUS(status);
    _unref_ Cluster *dense = parse("a|h:1");
    for (int index = 0; index < 2; index++) {
        _unref_ Cluster *sparse = cluster_new();
        assert_ok(cluster_add_task(sparse, cluster_add_job(sparse, "a", &status), index, "h:1", &status), &status);
        ck_assert(cluster_equal(dense, sparse) == (index == 0));
    }
}
END_TEST

START_TEST(round_trip) {
    STATUS(status);
    ARENA(arena);
    _unref_ Cluster *cluster = mixed_cluster();
    const ClusterDef *def = cluster_to_proto(cluster, &arena, &status);
    ck_assert_uint_eq(def->n_job, 4);
    ck_assert_str_eq(def->job[2]->name, "sparse");
    ck_assert_int_eq(def->job[2]->tasks[1]->key, 7);
    ck_assert_str_eq(def->job[2]->tasks[1]->value, "s7:5");
    _unref_ Cluster *again = cluster_from_proto(def, &status);
    ck_assert(cluster_equal(cluster, again));

    def->job[2]->tasks[1]->key = 2;
    ck_assert_ptr_null(cluster_from_proto(def, &status));
    assert_error(&status, STATUS_INVALID_ARGUMENT, "lists task 2 twice");
}
END_TEST

START_TEST(device_names) {
    const char *const cases[][2] = {
        {"", ""},
        {"/cpu:1", "/device:CPU:1"},
        {"/task:3/job:ps/GPU:*", "/job:ps/task:3/device:GPU"},
        {"/job:w/replica:0/task:10/device:XLA_CPU:0", "/job:w/replica:0/task:10/device:XLA_CPU:0"},
        {"/job:", NULL},
        {"/task:-1", NULL},
        {"/task:99999999999", NULL},
        {"/tpu:0", NULL},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        STATUS(status);
        DeviceName name;
        g_autofree char *text = device_name_parse(cases[i][0], &name, &status) < 0 ? NULL : device_name_format(&name);
        ck_assert_pstr_eq(text, cases[i][1]);
    }
}
END_TEST

UNIT_MAIN("cluster", lookups, equality, round_trip, device_names)
