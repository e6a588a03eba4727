#include <stdatomic.h>

#include "kernels/team.h"
#include "tests/unit/unit.h"

#define MAX_PIECES 64

static void count_piece(void *context, int piece) {
    ((int *)context)[piece]++;
}

START_TEST(each_piece_runs_once) {
    for (int size = 1; size <= 5; size++) {
        Team *team = team_new(size);
        for (int round = 0; round < 3000; round++) {
            int counts[MAX_PIECES] = {0}, each = 1 + round % 7, wrong = 0;
            team_run(team, each, count_piece, counts);
            for (int i = 0; i < MAX_PIECES; i++)
                wrong += counts[i] != (i < size * each);
            if (wrong)
                ck_abort_msg("Round %d of a team of %d", round, size);
            if (round % 500 == 0)
                g_usleep(1000); /* The helpers fall asleep. */
        }
        team_free(team);
    }
}
END_TEST

/* Ends only if all three members take a piece. The owner's ends first, and it falls asleep. */
static void meet(void *context, int piece) {
    atomic_int *arrived = context;
    for (++*arrived; *arrived < 3;)
        g_usleep(100);
    g_usleep(2000UL * piece);
    ++*arrived;
}

START_TEST(sleeping_members_are_woken) {
    Team *team = team_new(3);
    for (int round = 0; round < 5; round++) {
        atomic_int arrived = 0;
        g_usleep(2000);
        team_run(team, 1, meet, &arrived);
        ck_assert_int_eq(arrived, 6);
    }
    team_free(team);
}
END_TEST

UNIT_MAIN("team", each_piece_runs_once, sleeping_members_are_woken)
