#include "daemon/exec/rendezvous.h"
#include "tests/unit/unit.h"

#define KEY(task, name) "/job:a/task:0/device:CPU:0;00000000000000ff;/job:b/task:" task "/device:CPU:0;" name ";0:0"

typedef struct Witness {
    Receiver receiver;
    Collector collector;
    int n_calls;
    size_t n_parcels;
    Tensor *tensor;
    StatusCode code;
} Witness;

static void see_tensor(Receiver *receiver, Tensor *tensor, const Status *error) {
    Witness *witness = container_of(receiver, Witness, receiver);
    witness->n_calls++;
    witness->tensor = tensor;
    witness->code = error ? error->code : STATUS_OK;
}

static void see_parcels(Collector *collector, const Parcel *parcels, size_t count, const Status *error) {
    Witness *witness = container_of(collector, Witness, collector);
    witness->n_parcels = count;
    see_tensor(&witness->receiver, NULL, error);
}

#define WITNESS \
    { \
        {see_tensor}, { \
            "/job:b/task:1", see_parcels \
        } \
    }

START_TEST(either_side_may_come_first) {
    STATUS(status);
    _unref_ Rendezvous *rendezvous = rendezvous_new();
    _cleanup_(tensor_unrefp) Tensor *tensor = tensor_new(DT_FLOAT, SHAPE(), &status);
    Witness early = WITNESS, late = WITNESS;
    rendezvous_receive(rendezvous, "a", &early.receiver);
    ck_assert_int_eq(early.n_calls, 0);
    assert_ok(rendezvous_send(rendezvous, "a", tensor, &status), &status);
    assert_ok(rendezvous_send(rendezvous, "b", tensor, &status), &status);
    ck_assert_int_lt(rendezvous_send(rendezvous, "b", tensor, &status), 0);
    assert_error(&status, STATUS_ABORTED, "sent twice");
    rendezvous_receive(rendezvous, "b", &late.receiver);
    ck_assert(early.tensor == tensor && late.tensor == tensor);
    ck_assert(rendezvous_is_empty(rendezvous) && tensor_exclusive(tensor));
}
END_TEST

START_TEST(an_abort_reaches_all_but_the_withdrawn) {
    STATUS(status);
    _unref_ Rendezvous *rendezvous = rendezvous_new();
    Witness waiting = WITNESS, collecting = WITNESS, withdrawn = WITNESS, late = WITNESS;
    rendezvous_receive(rendezvous, "a", &waiting.receiver);
    rendezvous_receive(rendezvous, "b", &withdrawn.receiver);
    rendezvous_collect(rendezvous, &collecting.collector);
    ck_assert(rendezvous_withdraw(rendezvous, "b", &withdrawn.receiver));
    rendezvous_abort(rendezvous, &(Status){STATUS_DATA_LOSS, "first"});
    rendezvous_abort(rendezvous, &(Status){STATUS_CANCELLED, "second"});
    rendezvous_receive(rendezvous, "c", &late.receiver);

    ck_assert(waiting.code == STATUS_DATA_LOSS && collecting.code == STATUS_DATA_LOSS && late.code == STATUS_DATA_LOSS);
    ck_assert_int_eq(withdrawn.n_calls, 0);
    ck_assert(!rendezvous_withdraw(rendezvous, "a", &waiting.receiver));
    ck_assert(!rendezvous_withdraw_collector(rendezvous, &collecting.collector));
    ck_assert_int_lt(rendezvous_send(rendezvous, "d", NULL, &status), 0);
    assert_error(&status, STATUS_DATA_LOSS, "first");
}
END_TEST

START_TEST(a_collector_takes_its_own_tensors_together) {
    STATUS(status);
    _unref_ Rendezvous *rendezvous = rendezvous_new();
    Witness witness = WITNESS;
    rendezvous_collect(rendezvous, &witness.collector);
    assert_ok(rendezvous_send(rendezvous, KEY("10", "other"), NULL, &status), &status);
    rendezvous_flush(rendezvous);
    assert_ok(rendezvous_send(rendezvous, KEY("1", "x"), NULL, &status), &status);
    assert_ok(rendezvous_send(rendezvous, KEY("1", "y"), NULL, &status), &status);
    ck_assert_int_eq(witness.n_calls, 0);
    rendezvous_flush(rendezvous);
    ck_assert(witness.n_calls == 1 && witness.n_parcels == 2 && !rendezvous_is_empty(rendezvous));
    ck_assert_uint_eq(rendezvous_key_incarnation(KEY("1", "x")), 0xff);
}
END_TEST

UNIT_MAIN("rendezvous", either_side_may_come_first, an_abort_reaches_all_but_the_withdrawn,
          a_collector_takes_its_own_tensors_together)
