/* Keeps the connection of a caller who is not admitted from costing much. */
#pragma once

/* Ends the connection once it has sent more than a few calls need. `fd` may be closed at any time. Needs the timers. */
void stranger_watch(int fd);
