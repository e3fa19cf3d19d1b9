/* Noting MPI's operations, or else counting those that fall into the gaps of a long recording. */
#pragma once

#include "runtimes/runtime.h"

/* A call whose entry has been logged. */
struct mpi_call {
    uint32_t id;
    uint64_t gap; /* The one in which it began, as from lp_present_gap. */
};

struct mpi_operation {
    enum lp_mpi pattern;
    word communicator;
    int peer, tag;
    int64_t bytes;
};

struct mpi_call mpi_begin_call(struct lp_call *function, uint64_t time, uint64_t gap);
/* It leaves no record if it lies within one gap, and nothing had to be noted in it. */
void mpi_end_call(struct mpi_call call);

/* `request` is 0 for an operation that is complete when the call returns. */
void mpi_note_post(struct mpi_call call, struct mpi_operation operation, word request);
void mpi_note_prepared(struct mpi_operation operation, word request);
void mpi_note_restart(struct mpi_call call, word request);
void mpi_note_completion(struct mpi_call call, word request, int source, int tag,
                         bool is_cancelled);
void mpi_note_abandoned(struct mpi_call call, word request);
/* The handle now stands for another communicator than before. */
void mpi_forget_communicator(word communicator);
