/* Looking at blocked threads from outside: the call that each is in, and its stack.
 *
 * Each tick looks at those that have blocked since the last and still are. That finds every block
 * that is longer than a tick, and a shorter one with a chance that is in proportion to its length.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "watcher.h"

enum { SMALLEST_PAGE = 4096 };

void note_block(struct watcher *watcher, struct thread *thread, int64_t time)
{
    thread->is_blocked = true, thread->has_look = false;
    watcher->latest_news = time;
    thread->since = thread->next_look = time;
    if (!thread->is_queued && thread->number >= 0)
        thread->is_queued = append(watcher, &watcher->queue, &thread, sizeof thread);
}

/* It reads up to the first page that is not there. A read fails or succeeds by whole pieces. */
static size_t read_stack(const struct thread *thread, uint64_t address, char *into)
{
    struct iovec here = {into, MOST_STACK}, there[MOST_STACK / SMALLEST_PAGE];
    for (size_t i = 0; i < COUNT(there); i++) {
        there[i] =
            (struct iovec){(void *)(uintptr_t)address, SMALLEST_PAGE - address % SMALLEST_PAGE};
        address += there[i].iov_len;
    }
    ssize_t size = process_vm_readv(thread->tid, &here, 1, there, COUNT(there), 0);
    return size > 0 ? (size_t)size : 0;
}

static void add_stack(struct watcher *watcher, struct thread *thread, struct lp_copy copy)
{
    struct process *process = thread->process;
    if (!has(watcher, LP_SOURCE_SWITCHES) && process->mapped_size != process->code_size)
        list_regions(watcher, process);
    add_copy(watcher, thread, copy, NULL, watcher->scratch);
}

/* The times lie close around the reading, so that even a brief block has room for them. */
static const char *read_call(struct watcher *watcher, const struct thread *thread,
                             struct lp_look *look)
{
    int descriptor = watcher->has_proc ? open_of_thread(thread, "syscall") : -1;
    if (descriptor < 0)
        return NULL;
    look->time = now();
    const char *text = read_descriptor(watcher, descriptor);
    look->done = now();
    close(descriptor);
    return text;
}

/* The line is "running", or a call's number and its six arguments, or -1 for no call. The last two
 * go on with the stack pointer and the instruction pointer. */
static bool parse_call(const char *text, long *number, uint64_t arguments[6], struct lp_copy *copy)
{
    int used;
    if (!text || sscanf(text, "%ld%n", number, &used) != 1)
        return false;
    for (int i = 0; *number >= 0 && i < 6; i++)
        if (sscanf(text += used, "%" SCNx64 "%n", &arguments[i], &used) != 1)
            return false;
    /* A 32-bit program numbers its calls in another way, and has no stack above 4 GB. */
    return sscanf(text + used, "%" SCNx64 "%" SCNx64, &copy->stack_pointer, &copy->address) == 2 &&
           copy->stack_pointer > UINT32_MAX;
}

/* Returns whether another look may learn more. */
static bool look_at(struct watcher *watcher, struct thread *thread)
{
    struct lp_look look = {.timeout = -1, .deadline = -1, .thread = thread->number, .peer = -1};
    struct lp_copy copy = {.reason = LP_REASON_BLOCK};
    long number;
    uint64_t arguments[6];
    if (!parse_call(read_call(watcher, thread, &look), &number, arguments, &copy))
        return false;
    if (has(watcher, LP_SOURCE_BLOCK_STACKS) && !thread->has_look &&
        weight_of_next_copy(watcher, thread)) {
        copy.size = (uint32_t)read_stack(thread, copy.stack_pointer, watcher->scratch);
        copy.time = look.time, look.copied = now();
        add_stack(watcher, thread, copy);
    }
    bool may_change = false;
    if (has(watcher, LP_SOURCE_SWITCHES) && !thread->has_look)
        ask_for_totals(watcher, thread);
    char state = stat_of(watcher, thread)[0];
    if (state == 'T' || state == 't') {
        strcpy(look.call, "stopped"), look.awaits = LP_AWAITS_ANYTHING;
    } else if (number < 0) {
        strcpy(look.call, "page fault"), look.awaits = LP_AWAITS_DEVICE;
    } else {
        may_change = describe_call(watcher, thread, number, arguments, state, &look);
    }
    if (!has(watcher, LP_SOURCE_CALLS))
        memset(look.call, 0, sizeof look.call);
    thread->has_look = true;
    append(watcher, &watcher->looks, &look, sizeof look);
    return may_change;
}

/* Looks stop while their credit is used up. A block that is waiting for one keeps its place, so
 * long blocks are still seen. Pipes change hands as a pipeline starts, so a block on one is looked
 * at again each time that it has lasted twice as long. A window may be over before the next tick,
 * so the blocks that reach from it into a gap are looked at there. */
void look_at_blocks(struct watcher *watcher)
{
    struct thread **waiting = (struct thread **)watcher->queue.data;
    int64_t time = now();
    EACH (struct thread *, each, watcher->queue) {
        struct thread *thread = *each;
        if (thread->is_blocked && thread->next_look && thread->next_look <= time &&
            !thread->is_left_out && watcher->credit > 0) {
            int64_t before = time_on(CLOCK_THREAD_CPUTIME_ID);
            thread->next_look = look_at(watcher, thread) ? 2 * time - thread->since + 2 * MS : 0;
            watcher->credit -= time_on(CLOCK_THREAD_CPUTIME_ID) - before;
        }
        if ((thread->is_queued = thread->is_blocked && thread->next_look))
            *waiting++ = thread;
    }
    watcher->queue.size = (size_t)((char *)waiting - watcher->queue.data);
}
