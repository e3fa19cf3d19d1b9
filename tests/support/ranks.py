"""Building and running programs under either family of MPI."""

import ctypes.util
import os
import subprocess
import sys
from dataclasses import dataclass

from support import premises
from support.commands import cli, compiled, record_command, tool
from support.spinning import UNTIL_WAITING
from support.traces import MS

LATE = 60 * MS
"""It is that late even if another rank stalls, as it counts from when all others are in their calls."""
MOST_OF_LATE = LATE * 2 // 3
ARRIVING = f"""
{premises.IN_C}{UNTIL_WAITING}
#include <sys/mman.h>
/* The rank `who` goes on once all others have come as many steps, and wait. */
static void arrive(int rank, int ranks, int who, int steps) {{
    static volatile struct {{ int thread, steps; }} *reached;
    if (!reached) {{
        int file = open("reached", O_RDWR | O_CREAT, 0600);
        ftruncate(file, 4096), reached = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), close(file);
    }}
    reached[rank].thread = thread_id(), reached[rank].steps += steps;
    for (int other = 0; rank == who && other < ranks; other++) {{
        while (reached[other].steps < reached[rank].steps) usleep(1000);
        if (other != rank) until_waiting(reached[other].thread);
    }}
    if (rank == who) end_naps();
}}
static void arrive_late(int rank, int ranks, int who) {{
    arrive(rank, ranks, who, 1);
    if (rank == who) usleep({LATE // 1000});
}}
"""
PRELUDE = (
    ARRIVING
    + """
#include <mpi.h>
#include <roctx.h>
#include <time.h>
#define W MPI_COMM_WORLD
static int rank, ranks, x, y, flag;
static char big[1 << 20];
static long held_us, on_time_since;
static long now_us(void) {
    struct timespec now;
    return clock_gettime(CLOCK_MONOTONIC, &now), now.tv_sec * 1000000 + now.tv_nsec / 1000;
}
static void late(const char *name, int who) {
    held_us += now_us() - on_time_since;
    if (rank == who) roctxRangePushA(name);
    arrive_late(rank, ranks, who);
    if (rank == who) roctxRangePop();
    on_time_since = now_us();
}
/* A rank that stalls within a call is a straggler too. Others cannot have waited for it longer than
 * `who` was in its own calls, so that one comes to MPI_Finalize three times as late. */
static void outgrow_stalls(const char *name, int who) {
    if (rank != who) return;
    held_us += now_us() - on_time_since;
    roctxRangePushA(name), arrive(rank, ranks, who, 1), usleep(3 * held_us), roctxRangePop();
}
static void body(void);
int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(W, &rank), MPI_Comm_size(W, &ranks);
    on_time_since = now_us();
    MPI_Barrier(W);
    body();
    arrive(rank, ranks, -1, 1000);
    return MPI_Finalize();
}
"""
)


@dataclass
class Mpi:
    family: str
    folder: object
    env: dict

    def exec(self, ranks):
        return [tool(f"mpiexec.{self.family}"), "-n", str(ranks)]

    def build(self, body):
        flags = cli("config", "--cflags", "--libs").stdout.split()
        return compiled(
            self.folder,
            f"{PRELUDE}static void body(void) {{{body}}}",
            *flags,
            compiler=f"mpicc.{self.family}",
        )

    def record(self, ranks, *command, **options):
        return record_command(self.folder, *self.exec(ranks), *command, env=self.env, **options)

    def python(self):
        """The start of a command in which mpi4py finds this family."""
        if self.family == "mpich":
            # mpi4py looks for MPICH's usual file name, which Debian changes.
            library = subprocess.check_output(
                [tool("cc"), f"-print-file-name={ctypes.util.find_library('mpich')}"], text=True
            )
            (self.folder / "libmpi.so.12").symlink_to(library.strip())
        path = f'LD_LIBRARY_PATH="$LD_LIBRARY_PATH:{self.folder}"'
        return "sh", "-c", f'MPI4PY_MPIABI={self.family} {path} exec "$0" "$@"', sys.executable

    def run(self, ranks, *command):
        return subprocess.run(
            [*self.exec(ranks), *map(str, command)],
            env=os.environ | self.env,
            capture_output=True,
            text=True,
            cwd=self.folder,
            timeout=280,
        )
