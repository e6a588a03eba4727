/* libgomp reads its settings when it is loaded, so changing them takes a fresh start. */
#pragma once

/* Executes flowd again, unless its environment suits it. For the start of main(). */
void openmp_restart_if_needed(char **argv);
