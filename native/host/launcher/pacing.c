/* Keeping thread states to the recording's windows, which target/log/pace.h explains.
 *
 * The state that a thread is in when a gap begins is kept to its end, with what ended it. So is the
 * one that it is in when the gap ends, from its start. Those in between are left out. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "watcher.h"

void map_control(struct watcher *watcher)
{
    int file = openat(watcher->logs, LP_CONTROL_FILE, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return;
    size_t size = sizeof *watcher->control;
    void *page = lseek(file, 0, SEEK_END) < (off_t)size
                     ? MAP_FAILED
                     : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    watcher->control = page == MAP_FAILED ? NULL : page;
    close(file);
    /* The watcher then goes by the size of its own file, which knows what has been removed. */
    if (watcher->control && watcher->control->options & LP_NEWEST_ONLY)
        unmap_control(watcher);
}

void unmap_control(struct watcher *watcher)
{
    if (watcher->control)
        munmap(watcher->control, sizeof *watcher->control);
    watcher->control = NULL;
}

static void charge(struct watcher *watcher, int64_t cost)
{
    struct lp_control *control = watcher->control;
    if (!control || watcher->preamble.stop_errno)
        return;
    uint64_t time = (uint64_t)MAX(watcher->paced_to, watcher->began);
    lp_charge_package(control, cost, time);
    lp_charge_paced(control, cost, time, true);
    if (LP_LOAD(control->spent) > control->limit)
        watcher->is_spent = true;
}

static enum lp_step step_of(struct lp_change change)
{
    return change.word & ((1 << LP_STEP_BITS) - 1);
}

static void append_change(struct watcher *watcher, const struct thread *thread,
                          struct lp_change change)
{
    change.thread = thread->number;
    append(watcher, &watcher->changes, &change, sizeof change);
    charge(watcher, LP_STATE_COST);
}

static void append_poll(struct watcher *watcher, const struct thread *thread, struct lp_poll poll)
{
    poll.thread = thread->number;
    append(watcher, &watcher->polls, &poll, sizeof poll);
    charge(watcher, LP_STATE_COST);
}

static void catch_up(struct watcher *watcher, struct thread *thread)
{
    thread->is_left_out = false;
    if (has(watcher, LP_SOURCE_POLLS)) {
        if (thread->poll.time)
            append_poll(watcher, thread, thread->poll);
        thread->is_poll_written = true;
    } else if (thread->held.time) {
        append_change(watcher, thread, thread->held);
    }
}

void write_change(struct watcher *watcher, struct thread *thread, struct lp_change change)
{
    enum lp_step step = step_of(change);
    bool is_switch = step >= LP_STEP_RUNS && step <= LP_STEP_BLOCKS;
    if (watcher->is_in_gap && is_switch && !thread->is_left_out) {
        append_change(watcher, thread, change_of(thread, change.time, LP_STEP_LEFT_OUT, -1));
        thread->is_left_out = true;
    }
    if (thread->is_left_out && step >= LP_STEP_ENDS && thread->number >= 0)
        catch_up(watcher, thread);
    if (thread->is_left_out)
        thread->held = change;
    else
        append_change(watcher, thread, change);
}

void write_poll(struct watcher *watcher, struct thread *thread, struct lp_poll poll)
{
    if (thread->is_left_out && poll.finding == LP_FINDING_GONE && thread->number >= 0)
        catch_up(watcher, thread);
    if (thread->is_left_out)
        return;
    if (thread->poll.time && !thread->is_poll_written)
        append_poll(watcher, thread, thread->poll);
    append_poll(watcher, thread, poll);
    thread->is_left_out = watcher->is_in_gap;
}

static void announce_late(struct watcher *watcher, struct thread *thread)
{
    int64_t born = thread->birth.time;
    announce(watcher, thread);
    if (thread->held.time > born + 1) {
        append_change(watcher, thread, change_of(thread, born, LP_STEP_BORN, -1));
        append_change(watcher, thread, change_of(thread, born + 1, LP_STEP_LEFT_OUT, -1));
    }
    if (thread->is_blocked)
        note_block(watcher, thread, thread->since);
}

void end_gap(struct watcher *watcher)
{
    if (!watcher->is_in_gap)
        return;
    EACH (struct thread *, each, watcher->live) {
        struct thread *thread = *each;
        if (thread->has_ended || !thread->is_left_out)
            continue;
        if (thread->number < 0)
            announce_late(watcher, thread);
        catch_up(watcher, thread);
        if (has(watcher, LP_SOURCE_SWITCHES))
            ask_for_totals(watcher, thread);
    }
    watcher->is_in_gap = false;
}

static void note_gap(struct watcher *watcher, struct lp_interval interval)
{
    struct lp_gap gap = {(int64_t)interval.from, (int64_t)interval.until, -1};
    add_entry(watcher, LP_CONTENT_LEFT_OUT, &gap, offsetof(struct lp_gap, cpu) + sizeof gap.cpu);
    watcher->gap = interval;
}

void pace_to(struct watcher *watcher, int64_t time)
{
    if (!watcher->control)
        return;
    uint64_t cut_at = LP_LOAD(watcher->control->gap_cut_at);
    if (lp_is_within(watcher->gap, cut_at))
        note_gap(watcher, (struct lp_interval){watcher->gap.from, cut_at});
    if ((uint64_t)time >= watcher->gap.until) {
        end_gap(watcher); /* While `paced_to` is in the gap, this does not count for the window. */
        struct lp_interval latest = lp_latest_gap(watcher->control);
        if (latest.until > watcher->gap.until && latest.from < latest.until)
            note_gap(watcher, latest);
    }
    watcher->is_in_gap |= lp_is_within(watcher->gap, (uint64_t)time);
    watcher->paced_to = time;
}
