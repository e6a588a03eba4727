#include "kernels/team.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

/* Longer than most gaps between the loops of a step. Waking a thread takes a good part of it. */
#define SPIN_MICROSECONDS 100
/* A few microseconds, so that a loop seldom starts during the system call. */
#define LOOKS_BETWEEN_YIELDS 4000
#define CACHE_LINE 64

typedef struct Member {
    _Alignas(CACHE_LINE) atomic_int unclaimed;
    atomic_bool asleep;
    sem_t alarm;
    Team *team;
    pthread_t thread;
    bool started;
} Member;

struct Team {
    /* The loop. It is read only by a member that has claimed a piece, so it cannot change meanwhile. */
    TeamPiece run;
    void *context;
    int pieces_each;

    int size;
    atomic_int unfinished;
    atomic_bool ending;
    Member members[]; /* The owner first. */
};

static bool is_owner(const Member *member) {
    return member == member->team->members;
}

static bool must_wait(const Member *member) {
    return is_owner(member) ? member->team->unfinished > 0 : member->unclaimed == 0 && !member->team->ending;
}

static void wake(Member *member) {
    if (member->asleep && atomic_exchange(&member->asleep, false))
        sem_post(&member->alarm);
}

/* A helper spins only on a CPU that nobody else wants. */
static void await(Member *member) {
    for (int64_t until = g_get_monotonic_time() + SPIN_MICROSECONDS; must_wait(member);) {
        if (g_get_monotonic_time() < until) {
            if (!is_owner(member))
                sched_yield();
            for (int look = 0; look < LOOKS_BETWEEN_YIELDS && must_wait(member); look++)
                continue;
            continue;
        }
        member->asleep = true;
        if (must_wait(member) || !atomic_exchange(&member->asleep, false))
            while (sem_wait(&member->alarm) < 0)
                continue;
        until = g_get_monotonic_time() + SPIN_MICROSECONDS; /* The owner may have taken the pieces already. */
    }
}

static void take_pieces(Team *team, int self) {
    for (int i = 0; i < team->size && team->unfinished > 0; i++) {
        int share = (self + i) % team->size;
        atomic_int *unclaimed = &team->members[share].unclaimed;
        for (int left; (left = *unclaimed) > 0;) {
            if (!atomic_compare_exchange_weak(unclaimed, &left, left - 1))
                continue;
            team->run(team->context, (share + 1) * team->pieces_each - left);
            if (--team->unfinished == 0)
                wake(team->members);
        }
    }
}

static void *help(void *pointer) {
    Member *self = pointer;
    pthread_setname_np(pthread_self(), "flowd-helper");
    for (await(self); !self->team->ending; await(self))
        take_pieces(self->team, (int)(self - self->team->members));
    return NULL;
}

Team *team_new(int size) {
    Team *team = g_aligned_alloc0(1, sizeof(Team) + size * sizeof(Member), CACHE_LINE);
    team->size = size;
    for (int i = 0; i < size; i++) {
        Member *member = &team->members[i];
        member->team = team;
        sem_init(&member->alarm, 0, 0);
        /* If the system refuses a thread, the others take its pieces. */
        member->started = i > 0 && pthread_create(&member->thread, NULL, help, member) == 0;
    }
    return team;
}

void team_free(Team *team) {
    if (!team)
        return;
    team->ending = true;
    for (int i = team->size; i-- > 0;) {
        wake(&team->members[i]);
        if (team->members[i].started)
            pthread_join(team->members[i].thread, NULL);
        sem_destroy(&team->members[i].alarm);
    }
    g_aligned_free(team);
}

int team_size(const Team *team) {
    return team->size;
}

bool team_is_awake(const Team *team) {
    return !team->members[team->size - 1].asleep;
}

void team_steer(Team *team, const cpu_set_t *cpus) {
    for (int i = 0; i < team->size; i++)
        if (team->members[i].started)
            pthread_setaffinity_np(team->members[i].thread, sizeof *cpus, cpus);
}

void team_run(Team *team, int pieces_each, TeamPiece run, void *context) {
    team->run = run;
    team->context = context;
    team->pieces_each = pieces_each;
    team->unfinished = team->size * pieces_each;
    for (int i = 0; i < team->size; i++) {
        team->members[i].unclaimed = pieces_each;
        wake(&team->members[i]);
    }
    take_pieces(team, 0);
    await(team->members);
}
