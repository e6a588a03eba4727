/* Helper threads that share loops with the one thread that owns them.
 *
 * Each member has its own run of pieces, so successive loops over a tensor find it in the same core's cache, and then
 * takes what the others have not begun. Unlike an OpenMP team, this one therefore never waits for a member that is
 * asleep or has no CPU, which is the rule on a host that tasks share. */
#pragma once

#include <sched.h>

#include "common/macros.h"

typedef struct Team Team;
typedef void (*TeamPiece)(void *context, int piece);

/* `size` includes the calling thread. */
Team *team_new(int size);
void team_free(Team *team);
int team_size(const Team *team);
/* Whether the helpers are still watching for the next loop. */
bool team_is_awake(const Team *team);
/* Restricts the helpers to some CPUs. */
void team_steer(Team *team, const cpu_set_t *cpus);
/* Returns when `run` has been called for each piece from 0 to `size * pieces_each`, exclusive. */
void team_run(Team *team, int pieces_each, TeamPiece run, void *context);
