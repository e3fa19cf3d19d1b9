/* The start and the end of a process. */
#include <unistd.h>

#include "log/internal.h"
#include "probes/interpose.h"

LP_PUBLIC pid_t fork(void)
{
    uint64_t before = lp_now();
    pid_t child = REAL(fork)();
    if (child > 0 && lp_recording())
        lp_append_at(before, LP_SIGNAL, LP_OBJECT(LP_PROCESS_START, child));
    return child;
}

/* It skips destructors, and is how every forked Python worker ends. */
LP_PUBLIC void _exit(int status)
{
    lp_note_exit();
    REAL(_exit)(status);
    __builtin_unreachable();
}
