/* Encodes Perfetto's TrackEvent packets. Numbers of fields are from its trace_packet.proto,
 * track_event.proto and debug_annotation.proto. Text is interned by the caller. */
#include <string.h>

#include "loops.h"

enum { BEGIN = 1, END = 2, INSTANT = 3, COUNTER = 4 };
enum { VARINT = 0, FIXED64 = 1, MESSAGE = 2 };
enum { DOUBLE_VALUE = 5 };

struct event {
    int64_t time, type, track;
    int64_t name; /* For a counter, the bits of its value instead. */
    int64_t category;
    int64_t flows,
        notes; /* How many of each belong to it. They follow those of the event before. */
};

struct note {
    int64_t name, field, value;
};

static uint8_t *varint(uint8_t *out, uint64_t value)
{
    for (; value > 127; value >>= 7)
        *out++ = (uint8_t)(value | 128);
    *out++ = (uint8_t)value;
    return out;
}

static uint8_t *number(uint8_t *out, int64_t field, int64_t value)
{
    return varint(varint(out, (uint64_t)field << 3 | VARINT), (uint64_t)value);
}

static uint8_t *fixed(uint8_t *out, int64_t field, int64_t bits)
{
    out = varint(out, (uint64_t)field << 3 | FIXED64);
    memcpy(out, &bits, sizeof bits);
    return out + sizeof bits;
}

/* Returns where the content goes. It leaves one byte for the length, which is nearly always enough.
 */
static uint8_t *open_message(uint8_t *out, int64_t field)
{
    return varint(out, (uint64_t)field << 3 | MESSAGE) + 1;
}

static uint8_t *close_message(uint8_t *content, uint8_t *end)
{
    uint8_t length[10];
    size_t size = (size_t)(end - content), more = (size_t)(varint(length, size) - length) - 1;
    if (more)
        memmove(content + more, content, size);
    memcpy(content - 1, length, more + 1);
    return end + more;
}

static uint8_t *annotation(uint8_t *out, const struct note *note)
{
    uint8_t *content = open_message(out, 4);
    out = number(content, 1, note->name);
    out = (note->field == DOUBLE_VALUE ? fixed : number)(out, note->field, note->value);
    return close_message(content, out);
}

/* `out` needs 96 bytes for each event, 10 for each flow and 32 for each note. Returns the size. */
LOOP lp_encode_track_events(int64_t count, const struct event *events, const int64_t *flows,
                            const struct note *notes, uint8_t *out)
{
    uint8_t *first = out;
    for (const struct event *event = events; event < events + count; event++) {
        int is_named = event->type == BEGIN || event->type == INSTANT;
        uint8_t *packet = open_message(out, 1);
        out = number(number(packet, 8, event->time), 10, 1);
        if (is_named)
            out = number(out, 13, 2); /* It needs the interned text. */
        uint8_t *body = open_message(out, 11);
        out = number(number(body, 9, event->type), 11, event->track);
        if (is_named)
            out = number(number(out, 10, event->name), 3, event->category);
        if (event->type == COUNTER)
            out = fixed(out, 44, event->name);
        for (int64_t i = 0; i < event->flows; i++)
            out = fixed(out, 47, *flows++);
        for (int64_t i = 0; i < event->notes; i++)
            out = annotation(out, notes++);
        out = close_message(packet, close_message(body, out));
    }
    return out - first;
}
