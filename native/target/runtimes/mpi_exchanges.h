/* Counting the MPI operations that gaps leave out. The caller holds the lock of mpi_operations.c.
 */
#pragma once

#include "runtimes/mpi_operations.h"

static inline bool mpi_is_receiving(struct mpi_operation operation)
{
    return operation.pattern >= LP_MPI_RECEIVE && operation.pattern < LP_MPI_ALL_TO_ALL;
}

/* Whether it is one of the few that this gap keeps. */
bool mpi_is_among_first(struct mpi_operation operation, uint64_t gap);
void mpi_count_as_missed(struct mpi_operation operation);
/* Logs what was counted for its exchange, or for each that a receive's wildcards may stand for. */
void mpi_tell_missed(struct mpi_operation operation);

void mpi_forget_missed_on(word communicator);
void mpi_forget_exchanges(void);
