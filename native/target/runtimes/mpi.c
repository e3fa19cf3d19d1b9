/* MPI's calls, and what each sent, received or completed. Matching them is left to the reader. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "runtimes/mpi_library.h"
#include "runtimes/mpi_operations.h"
#include "runtimes/mpi_places.h"

/* One call in progress. */
struct visit {
    const struct mpi_abi *abi;
    const struct watched *function;
    void *real;
    const struct places *at;
    word *arguments;
    int many;
    char *requests, *statuses; /* The handles as they were: completing one resets it. */
    struct mpi_call call;
};

#define ARGUMENT(name) (visit->arguments[visit->at->name - 1])

enum { ON_STACK = 32, LARGEST_STATUS = 24 };

static word handle(const struct mpi_abi *abi, word argument)
{
    return abi->handle_size == sizeof(int) ? (uint32_t)argument : argument;
}

static word handle_at(const struct mpi_abi *abi, const void *array, int index)
{
    word found = 0;
    memcpy(&found, (const char *)array + (size_t)index * abi->handle_size, abi->handle_size);
    return found;
}

/* The same at every member: a hash of the members' ranks in the world. */
static uint64_t hash_of_group(const struct mpi_abi *abi, word group, int *size)
{
    word world = 0;
    PMPI(Comm_group, abi->world, (word)&world);
    PMPI(Group_size, group, (word)size);
    uint64_t hash = 0;
    for (int first = 0; first < *size; first += 256) {
        int ranks[256], in_world[256], count = *size - first < 256 ? *size - first : 256;
        for (int i = 0; i < count; i++)
            ranks[i] = first + i;
        PMPI(Group_translate_ranks, group, (word)count, (word)ranks, world, (word)in_world);
        hash = lp_hash(in_world, (size_t)count * sizeof *in_world, hash);
    }
    PMPI(Group_free, (word)&world);
    PMPI(Group_free, (word)&group);
    return hash;
}

static void describe_communicator(const struct mpi_abi *abi, word new, word like)
{
    word group = 0;
    int rank = 0, size = 0, remote_size = 0, is_inter = 0;
    uint64_t remote = 0;
    PMPI(Comm_rank, like, (word)&rank);
    PMPI(Comm_group, like, (word)&group);
    uint64_t local = hash_of_group(abi, group, &size);
    PMPI(Comm_test_inter, like, (word)&is_inter);
    if (is_inter && PMPI(Comm_remote_group, like, (word)&group) == 0)
        remote = hash_of_group(abi, group, &remote_size);
    mpi_forget_communicator(new);
    FACT(LP_COMMUNICATOR, (int64_t)new, (int64_t)local, rank, size, (int64_t)remote, remote_size);
}

static int64_t bytes_of(const struct visit *visit)
{
    int size = 0;
    if (!visit->at->count)
        return -1;
    int64_t count =
        visit->function->has_large_counts ? (int64_t)ARGUMENT(count) : (int)ARGUMENT(count);
    if (count > 0)
        PMPI(Type_size, handle(visit->abi, ARGUMENT(type)), (word)&size);
    return count * size;
}

static void note_operation(const struct visit *visit, enum lp_mpi pattern, int peer, int tag)
{
    const struct places *at = visit->at;
    word comm = at->comm ? handle(visit->abi, ARGUMENT(comm)) : visit->abi->world;
    word request = at->request ? handle_at(visit->abi, (void *)ARGUMENT(request), 0) : 0;
    bool has_size = pattern != LP_MPI_RECEIVE && pattern != LP_MPI_PROBE;
    if (peer == visit->abi->nobody && !at->pattern)
        return;
    struct mpi_operation operation = {pattern, comm, peer, tag, has_size ? bytes_of(visit) : -1};
    if (at->is_persistent)
        mpi_note_prepared(operation, request);
    else
        mpi_note_post(visit->call, operation, request);
}

static const int *source_and_tag(const struct visit *visit, int index)
{
    return (const int *)(visit->statuses + (size_t)index * visit->abi->status_size) +
           visit->abi->source_at;
}

static void note_requests(const struct visit *visit)
{
    const struct places *at = visit->at;
    int count = at->done ? *(int *)ARGUMENT(done) : at->indices ? 1 : visit->many;
    for (int i = 0; i < count; i++) {
        int index = at->indices ? ((int *)ARGUMENT(indices))[i] : i, is_cancelled = 0;
        if (index < 0)
            continue;
        word request = handle_at(visit->abi, visit->requests, index);
        if (!at->status) {
            (at->restarts ? mpi_note_restart : mpi_note_abandoned)(visit->call, request);
            continue;
        }
        const int *status = source_and_tag(visit, i);
        PMPI(Test_cancelled, (word)(status - visit->abi->source_at), (word)&is_cancelled);
        mpi_note_completion(visit->call, request, status[0], status[1], is_cancelled);
    }
}

static void note_facts(const struct visit *visit)
{
    const struct places *at = visit->at;
    const struct mpi_abi *abi = visit->abi;
    if (at->starts)
        describe_communicator(abi, abi->world, abi->world);
    if (at->to)
        note_operation(visit, at->is_synchronous ? LP_MPI_SYNCHRONOUS_SEND : LP_MPI_SEND,
                       (int)ARGUMENT(to), (int)visit->arguments[at->to]);
    if (at->from) {
        int asked[] = {(int)ARGUMENT(from), (int)visit->arguments[at->from]};
        const int *got = at->status ? source_and_tag(visit, 0) : asked;
        note_operation(visit, at->only_looks ? LP_MPI_PROBE : LP_MPI_RECEIVE, got[0], got[1]);
    }
    if (at->pattern)
        note_operation(visit, at->pattern, at->root ? (int)ARGUMENT(root) : -1, 0);
    if (at->requests)
        note_requests(visit);
    word created = at->created ? handle_at(abi, (void *)ARGUMENT(created), 0) : 0;
    /* A duplicate that is still being made cannot be asked about. */
    if (created && created != abi->no_communicator)
        describe_communicator(abi, created, at->request ? ARGUMENT(comm) : created);
}

/* A loop of polls is recorded as one call, from its first poll to the one that succeeds. */
static LP_THREAD_LOCAL struct {
    uint64_t first, last, count;
    uint64_t gap; /* The one in which the first came. */
    int64_t ran_us, sleeps;
} polls;

/* In clock ticks, which are a nanosecond or somewhat less. A loop that does more is working. */
enum { LONGEST_LOOP_BODY = 8000, POLLS_BETWEEN_LOOKS = 128, LONGEST_STRETCH_US = 2000 };

/* Whether the thread has neither slept nor done much since it was last asked. */
static bool has_only_polled(void)
{
    struct rusage used;
    struct timespec ran;
    getrusage(RUSAGE_THREAD, &used);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &ran);
    int64_t ran_us = ran.tv_sec * 1000000 + ran.tv_nsec / 1000;
    bool is_same = used.ru_nvcsw == polls.sleeps && ran_us - polls.ran_us < LONGEST_STRETCH_US;
    polls.ran_us = ran_us;
    polls.sleeps = used.ru_nvcsw;
    return is_same;
}

static uint64_t start_of_polling(uint64_t now)
{
    /* A pause after many quick polls may be the scheduler's doing, and not the program's. */
    if (now - polls.last > LONGEST_LOOP_BODY) {
        if (polls.count < POLLS_BETWEEN_LOOKS || !has_only_polled())
            polls.first = now, polls.gap = lp_present_gap();
        polls.count = 0;
    }
    if (++polls.count % POLLS_BETWEEN_LOOKS == 0)
        has_only_polled();
    return polls.first;
}

static int call_real(const struct visit *visit)
{
    return (int)forward(visit->real, visit->arguments);
}

static int call_and_note(struct watched *function, struct visit *visit)
{
    const struct places *at = visit->at;
    uint64_t start = at->flag ? start_of_polling(lp_now()) : lp_now();
    if (!at->flag)
        visit->call = mpi_begin_call(&function->call, start, lp_present_gap());
    word freed =
        at->freed && ARGUMENT(freed) ? handle_at(visit->abi, (void *)ARGUMENT(freed), 0) : 0;
    int error = call_real(visit);
    if (at->flag && !error && !*(int *)ARGUMENT(flag)) {
        polls.last = lp_now();
        return error;
    }
    polls.last = polls.count = 0;
    if (at->flag)
        visit->call = mpi_begin_call(&function->call, start, polls.gap);
    if (!error && freed)
        FACT(LP_COMMUNICATOR, (int64_t)freed, 0, 0, 0, 0, 0);
    if (!error)
        note_facts(visit);
    mpi_end_call(visit->call);
    return error;
}

static int watch(struct watched *function, void *real, word *arguments)
{
    const struct mpi_abi *abi = lp_watches_runtimes() ? mpi_abi() : NULL;
    struct visit *visit =
        &(struct visit){abi, function, real, &function->at, arguments, 1, NULL, NULL, {0}};
    visit->many = visit->at->many ? (int)ARGUMENT(many) : 1;
    if (!abi || visit->many < 0 || (visit->at->requests && !ARGUMENT(requests)))
        return call_real(visit);

    word room[ON_STACK * (1 + LARGEST_STATUS / sizeof(word))];
    size_t many = (size_t)visit->many + 1;
    word *scratch = many <= ON_STACK ? room : malloc(many * (sizeof(word) + LARGEST_STATUS));
    if (!scratch)
        return call_real(visit);
    if (visit->at->requests)
        visit->requests =
            memcpy(scratch, (void *)ARGUMENT(requests), (many - 1) * abi->handle_size);
    /* Only the status says where a message came from, so we ask for it even if the program does
     * not. */
    if (visit->at->status && ARGUMENT(status) == abi->ignored_status)
        ARGUMENT(status) = (word)memset(scratch + many, 0, many * LARGEST_STATUS);
    visit->statuses = visit->at->status ? (char *)ARGUMENT(status) : NULL;
    int error = call_and_note(function, visit);
    if (scratch != room)
        free(scratch);
    return error;
}

/* The function that the thread is in through its MPI_ name. */
static LP_THREAD_LOCAL const struct watched *in_c;

static int watch_from_c(struct watched *function, word *arguments)
{
    const struct watched *outer = in_c;
    in_c = function;
    int error = watch(function, function->real, arguments);
    in_c = outer;
    return error;
}

/* A tool may carry out a call that we have already seen by way of Fortran. */
static int watch_from_fortran(struct watched *function, word *arguments)
{
    return in_c == function ? (int)forward(function->profiled, arguments)
                            : watch(function, function->profiled, arguments);
}

#define DEFINE(its_symbol, name, large, ...)                                                       \
    static int probe_##its_symbol(PARAMETERS), fortran_probe_##its_symbol(PARAMETERS);             \
    static struct watched watched_##its_symbol __attribute__((section("lp_mpi"), used)) = {        \
        .call = {"mpi", "MPI_" #name, NULL, {0}},                                                  \
        .symbol = #its_symbol,                                                                     \
        .at = {.starts = false, __VA_ARGS__},                                                      \
        .has_large_counts = large,                                                                 \
        .fortran_probe = fortran_probe_##its_symbol,                                               \
        .probe = probe_##its_symbol,                                                               \
    };                                                                                             \
    static int probe_##its_symbol(PARAMETERS)                                                      \
    {                                                                                              \
        return watch_from_c(&watched_##its_symbol, (word[])ARGUMENTS);                             \
    }                                                                                              \
    static int fortran_probe_##its_symbol(PARAMETERS)                                              \
    {                                                                                              \
        return watch_from_fortran(&watched_##its_symbol, (word[])ARGUMENTS);                       \
    }
#define WATCH(name, ...) DEFINE(MPI_##name, name, false, __VA_ARGS__)
#define LARGE(name, ...) WATCH(name, __VA_ARGS__) DEFINE(MPI_##name##_c, name, true, __VA_ARGS__)

#pragma GCC diagnostic ignored "-Woverride-init"
#include "runtimes/mpi_functions.h"
