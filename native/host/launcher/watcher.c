/* The watcher's life: it is made, given its rings, started and stopped, in that order. */
#include "watcher.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define TICK (2 * MS)
#define LONGEST_TICK (8 * MS)
#define BATCH_INTERVAL (100 * MS)
#define MOST_CREDIT (10 * MS)
#define MOST_SAVED (200 * MS) /* In a gap between windows, for the next. */
/* Of each core that the target may use, looks may take one part in so many, and so may polling. */
enum { SHARE_OF_LOOKS = 140, SHARE_OF_POLLS = 120, MOST_CORES = 32, CALM_PER_PAUSE = 25 };
enum { LARGE_BATCH = 1 << 20, THREAD_STACK = 1 << 18, MOST_DESCRIPTORS = 1024 };

EXPORTED struct watcher *lp_new_watcher(void)
{
    struct watcher *watcher = calloc(1, sizeof *watcher);
    if (!watcher)
        return NULL;
    watcher->logs = watcher->file = watcher->stop = watcher->loadavg = -1;
    char self[16] = "";
    watcher->has_proc = readlink("/proc/self", self, sizeof self - 1) > 0 && atoi(self) == getpid();
    return watcher;
}

/* How to read sched_waking. In a pid namespace, sched_switch must go to the same rings. */
EXPORTED void lp_describe_waking(struct watcher *watcher, int id, int wakee_offset,
                                 bool is_in_namespace)
{
    watcher->waking_id = id, watcher->wakee_offset = wakee_offset;
    watcher->is_in_namespace = is_in_namespace;
}

/* A short slice lets the watcher in ahead of busy threads, from Linux 6.12 on. Others ignore it. */
static void ask_for_short_slices(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {0};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime = 100 * US;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void begin(struct watcher *watcher)
{
    ask_for_short_slices();
    read_time_namespace(watcher);
    /* The rest are for the launcher's own thread. */
    watcher->most_descriptors = (int)MIN(sysconf(_SC_OPEN_MAX) / 4, MOST_DESCRIPTORS);
    cpu_set_t allowed;
    bool is_known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    watcher->cores = is_known ? MIN(CPU_COUNT(&allowed), MOST_CORES) : MOST_CORES;
    watcher->pid_namespace = watcher->has_proc ? pid_namespace_of(getpid()) : 0;
    watcher->credit = MOST_CREDIT / 2;
    watcher->earlier_cpu_time = time_on(CLOCK_PROCESS_CPUTIME_ID);
    watcher->latest_news = now();
    take_stock(watcher);
    if (has(watcher, LP_SOURCE_POLLS)) {
        find_threads(watcher, watcher->root, NULL);
        struct thread *first = live_thread(watcher, watcher->root);
        if (first && watcher->command.size)
            add_command(watcher, first->process, watcher->command.data, watcher->command.size);
    }
}

/* Ticks are there to catch blocks, and each takes a core from the program for a moment. So they
 * thin out while no thread blocks, and what that may hide is a small part of the time before it. */
static int64_t pause_while_calm(const struct watcher *watcher, int64_t time)
{
    int64_t longest = MIN(LONGEST_TICK, time_to_fill_rings(watcher) / 2);
    return MIN((time - watcher->latest_news) / CALM_PER_PAUSE, longest);
}

/* Returns how long to sleep. With thousands of threads to poll, that is longer than a tick. */
static int64_t tick(struct watcher *watcher, int64_t time, bool is_last)
{
    int64_t pause = TICK;
    if (has(watcher, LP_SOURCE_POLLS)) {
        int64_t before = time_on(CLOCK_THREAD_CPUTIME_ID);
        pace_to(watcher, time);
        poll_threads(watcher, is_last);
        int64_t cost = time_on(CLOCK_THREAD_CPUTIME_ID) - before;
        watcher->poll_cost += (cost - watcher->poll_cost) / 16;
        pause = MAX(TICK, SHARE_OF_POLLS * MIN(cost, watcher->poll_cost) / watcher->cores);
    } else {
        drain_rings(watcher, time, is_last);
    }
    pace_to(watcher, time);
    if (is_last)
        end_gap(watcher);
    if (!watcher->preamble.stop_errno) {
        look_at_blocks(watcher);
        read_due_totals(watcher);
        name_processes(watcher);
    }
    forget_ended_threads(watcher);
    return MAX(pause, pause_while_calm(watcher, time));
}

/* The length varies, so that ticks keep step with no loop of the program's. */
static bool sleep_unless_stopped(const struct watcher *watcher, int64_t pause, unsigned *seed)
{
    pause -= rand_r(seed) % (TICK / 4);
    struct pollfd stop = {.fd = watcher->stop, .events = POLLIN};
    return ppoll(&stop, 1, &(struct timespec){pause / SECOND, pause % SECOND}, NULL) <= 0;
}

static void *watch(void *argument)
{
    struct watcher *watcher = argument;
    unsigned seed = 1;
    int64_t previous = now(), written = 0;
    begin(watcher);
    for (bool is_last = false;;) {
        int64_t time = now();
        watcher->credit += (time - previous) * watcher->cores / SHARE_OF_LOOKS;
        watcher->credit = MIN(watcher->credit, watcher->gap.until ? MOST_SAVED : MOST_CREDIT);
        previous = time;
        int64_t pause = tick(watcher, time, is_last);
        if (is_last)
            add_costs(watcher);
        size_t gathered = watcher->entries.size + watcher->changes.size;
        if (is_last || time - written > BATCH_INTERVAL ||
            gathered > MIN(LARGE_BATCH, watcher->budget / 32)) {
            write_batch(watcher, time);
            written = time;
        }
        if (is_last)
            return NULL;
        is_last = !sleep_unless_stopped(watcher, pause, &seed);
    }
}

/* The launcher waits for signals on its own thread, so this one must take none. */
static int start_thread(struct watcher *watcher, pthread_t *thread, void *(*work)(void *))
{
    sigset_t all, before;
    pthread_attr_t attributes;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, &attributes, work, watcher);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

static int start(struct watcher *watcher)
{
    /* These take memory only where they are used. */
    watcher->by_tid = calloc(MOST_PIDS, sizeof *watcher->by_tid);
    watcher->by_global_tid =
        watcher->is_in_namespace ? calloc(MOST_PIDS, sizeof *watcher->by_tid) : watcher->by_tid;
    watcher->strangers = calloc(MOST_PIDS, 1);
    if (!watcher->by_tid || !watcher->by_global_tid || !watcher->strangers)
        return ENOMEM;
    if ((watcher->stop = eventfd(0, EFD_CLOEXEC)) < 0)
        return errno;
    int error = start_thread(watcher, &watcher->thread, watch);
    watcher->is_running = !error;
    return error;
}

/* `command` is the program's arguments, each before a NUL, in case it ends before they are read.
 * `began` is a time before any record. A failure is noted in the file, if there can be one. */
EXPORTED void lp_start_watcher(struct watcher *watcher, const char *logs, int32_t root,
                               const char *command, size_t command_size, uint32_t sources,
                               int64_t period, uint64_t budget, int64_t began)
{
    watcher->root = root, watcher->budget = budget, watcher->began = began;
    watcher->preamble.sources = sources, watcher->preamble.period = period;
#if defined(__x86_64__)
    watcher->preamble.stack_pointer = 7;
#else
    watcher->preamble.stack_pointer = 31;
#endif
    append(watcher, &watcher->command, command, command_size);
    if (open_output(watcher, logs) != 0 || !has(watcher, LP_SOURCE_POLLS | LP_SOURCE_SWITCHES))
        return;
    if ((watcher->preamble.stop_errno = start(watcher)))
        write_batch(watcher, now());
}

static void *free_watcher(void *argument)
{
    struct watcher *watcher = argument;
    lp_drop_rings(watcher);
    struct buffer buffers[] = {
        watcher->entries,  watcher->changes,     watcher->polls,         watcher->looks,
        watcher->live,     watcher->all_threads, watcher->all_processes, watcher->unnamed,
        watcher->queue,    watcher->rings,       watcher->arrivals,      watcher->command,
        watcher->channels, watcher->own_files,   watcher->connections,   watcher->text,
        watcher->due,      watcher->earlier,     watcher->early_wakings, watcher->spare,
    };
    for (size_t i = 0; i < COUNT(buffers); i++)
        free(buffers[i].data);
    if (watcher->by_global_tid != watcher->by_tid)
        free(watcher->by_global_tid);
    free(watcher->by_tid);
    free(watcher->strangers);
    free(watcher);
    return NULL;
}

/* Once this returns, the file is complete. */
EXPORTED void lp_stop_watcher(struct watcher *watcher)
{
    if (watcher->is_running && eventfd_write(watcher->stop, 1) == 0)
        pthread_join(watcher->thread, NULL);
    int descriptors[] = {watcher->logs, watcher->file, watcher->stop, watcher->loadavg};
    for (size_t i = 0; i < COUNT(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    free_tasks(watcher);
    unmap_control(watcher);
    /* The kernel takes some 50 ms to let go of a tracepoint, and nothing need wait for that. */
    pthread_t cleaner;
    if (has(watcher, LP_SOURCE_WAKERS) && start_thread(watcher, &cleaner, free_watcher) == 0)
        pthread_detach(cleaner);
    else
        free_watcher(watcher);
}
