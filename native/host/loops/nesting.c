/* Spans come sorted by track, then start, then end falling. Each loop takes O(n). */
#include <stdbool.h>

#include "loops.h"

/* A span's parent is the latest earlier span on its track that ends no sooner. Spans that are not
 * `stacked` have no parent and are none. */
LOOP lp_find_parents(int64_t count, const int32_t *track, const int64_t *end,
                     const uint8_t *stacked, int32_t *parent)
{
    int32_t previous = -1;
    for (int64_t i = 0; i < count; i++) {
        parent[i] = -1;
        if (!stacked[i])
            continue;
        int32_t outer = previous >= 0 && track[previous] == track[i] ? previous : -1;
        while (outer >= 0 && end[outer] < end[i])
            outer = parent[outer];
        parent[i] = outer;
        previous = (int32_t)i;
    }
    return 0;
}

/* The time in which each span is the open one that started last. One that is not `stacked` keeps
 * all of its time and takes none from others. */
LOOP lp_self_times(int64_t count, const int32_t *track, const int64_t *start, const int64_t *end,
                   const uint8_t *stacked, int32_t *stack, int64_t *own)
{
    int64_t depth = 0, now = 0;
    for (int64_t i = 0; i < count; i++) {
        own[i] = stacked[i] ? 0 : end[i] - start[i];
        if (stacked[i]) {
            stack[depth++] = (int32_t)i;
            now = start[i];
        }
        int64_t next = i + 1 < count && track[i + 1] == track[i] ? start[i + 1] : INT64_MAX;
        for (; depth > 0; depth--) {
            int32_t top = stack[depth - 1];
            int64_t until = end[top] < next ? end[top] : next;
            if (until > now) {
                own[top] += until - now;
                now = until;
            }
            if (end[top] > next)
                break;
        }
    }
    return 0;
}

struct pieces {
    int64_t *start;
    int32_t *owner;
    int64_t count;
};

static void hand_to(struct pieces *pieces, int64_t time, int32_t owner)
{
    if (pieces->count > 0 && pieces->start[pieces->count - 1] == time)
        pieces->count--; /* The previous piece would be empty. */
    if (pieces->count > 0 && pieces->owner[pieces->count - 1] == owner)
        return;
    pieces->start[pieces->count] = time;
    pieces->owner[pieces->count++] = owner;
}

/* Cuts each track into pieces that belong to the open span that started last, or to -1 where none
 * is open. A piece lasts until the next one. This needs no proper nesting. Only `placed` spans
 * count. Every track begins with a piece of -1 at `origin`, which may be empty. `counts` gets how
 * many pieces each has. Returns their total: at most one for each track and two for each span. */
LOOP lp_flatten(int64_t count, const int32_t *track, const int64_t *start, const int64_t *end,
                const uint8_t *placed, int64_t tracks, int64_t origin, int32_t *stack,
                int64_t *counts, int64_t *piece_start, int32_t *piece_owner)
{
    int64_t total = 0;
    for (int64_t t = 0, i = 0; t < tracks; total += counts[t++]) {
        piece_start[total] = origin, piece_owner[total] = -1;
        struct pieces pieces = {piece_start + total + 1, piece_owner + total + 1, 0};
        for (int64_t depth = 0; i < count && track[i] == t; i++) {
            if (placed[i]) {
                stack[depth++] = (int32_t)i;
                hand_to(&pieces, start[i], (int32_t)i);
            }
            int64_t next = i + 1 < count && track[i + 1] == t ? start[i + 1] : INT64_MAX;
            while (depth > 0 && end[stack[depth - 1]] <= next) {
                int64_t now = end[stack[depth - 1]];
                while (depth > 0 && end[stack[depth - 1]] <= now)
                    depth--;
                hand_to(&pieces, now, depth > 0 ? stack[depth - 1] : -1);
            }
        }
        counts[t] = 1 + pieces.count;
    }
    return total;
}

/* Lists the spans that begin while an earlier one of their track and label is open, each with the
 * time until which one is. `longest` starts as -1 for each label. Returns how many there are. */
LOOP lp_find_repeats(int64_t count, const int32_t *track, const int32_t *label,
                     const int64_t *start, const int64_t *end, int32_t *longest, int32_t *rows,
                     int64_t *until)
{
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t before = longest[label[i]];
        bool is_repeat = before >= 0 && track[before] == track[i] && end[before] > start[i];
        if (is_repeat)
            rows[found] = (int32_t)i, until[found++] = end[before] < end[i] ? end[before] : end[i];
        if (!is_repeat || end[i] > end[before])
            longest[label[i]] = (int32_t)i;
    }
    return found;
}

/* Pairs one thread's entries with its exits, in the order of the log. An exit closes the innermost
 * open call of its function, and with it any call inside whose own exit was lost (as by longjmp).
 * An exit with no open call is from a frame older than the recording, and closes nothing. */
LOOP lp_pair_calls(int64_t count, const uint8_t *is_entry, const int64_t *function, int64_t *stack,
                   int64_t *still_open, int64_t *closer)
{
    int64_t depth = 0;
    for (int64_t i = 0; i < count; i++) {
        closer[i] = -1;
        if (is_entry[i]) {
            stack[depth++] = i;
            still_open[function[i]]++;
        } else if (still_open[function[i]] > 0) {
            int64_t entry;
            do {
                entry = stack[--depth];
                still_open[function[entry]]--;
                closer[entry] = i;
            } while (function[entry] != function[i]);
        }
    }
    return 0;
}
