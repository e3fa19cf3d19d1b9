/* The reader pairs the two sides of a message, and the parts of a collective, by their numbers
 * within their exchange: a communicator, a direction, a peer and a tag. So an operation that a gap
 * leaves out is counted, and the count is logged before the next one of that exchange.
 *
 * Many programs take a new tag for each step. Most of those are never used again, so their counts
 * are never logged, and must take next to no memory. */
#include "runtimes/mpi_exchanges.h"

#include "log/table.h"

enum side { SENDING = 1, RECEIVING, COLLECTIVE };

struct key {
    uint64_t communicator_and_side;
    int32_t peer;
    int32_t place; /* Of digits: the first of their tags, plus their power of two. */
};

/* All exchanges with one peer in one direction. A gap keeps the first operations with each of its
 * first tags, as one of those ends a wait that began before it. */
enum { KEPT_TAGS = 32, KEPT_OF_TAG = 2 };
struct channel {
    struct key key;
    uint64_t gap; /* The latest in which it had an operation, and what that kept. */
    int32_t tags[KEPT_TAGS];
    uint8_t kept[KEPT_TAGS], tag_count;
    bool may_have_counts;
};

/* One binary digit of the counts of 64 tags in a row. So a tag that is missed once takes a bit. */
enum { TAGS_IN_ROW = 64, MOST_DIGITS = 1 << 19 };
struct digits {
    struct key key;
    uint64_t of_tags;
};

static const struct table_shape of_channels = {sizeof(struct key), sizeof(struct channel), 16},
                                of_digits = {sizeof(struct key), sizeof(struct digits), 64};
static struct table channels, counts;

static struct key channel_key(struct mpi_operation operation)
{
    if (operation.pattern >= LP_MPI_ALL_TO_ALL)
        return (struct key){operation.communicator << 2 | COLLECTIVE, 0, 0};
    enum side side = mpi_is_receiving(operation) ? RECEIVING : SENDING;
    return (struct key){operation.communicator << 2 | side, operation.peer, 0};
}

static struct key row_of(struct key channel, int tag)
{
    channel.place = tag - tag % TAGS_IN_ROW;
    return channel;
}

static uint64_t bit_of(int tag)
{
    return UINT64_C(1) << tag % TAGS_IN_ROW;
}

/* Once the counts fill their 25 MB, everything is logged. */
bool mpi_is_among_first(struct mpi_operation operation, uint64_t gap)
{
    struct key key = channel_key(operation);
    struct channel *channel = entry_in(&channels, of_channels, &key, true);
    if (!channel || counts.used >= MOST_DIGITS)
        return true;
    if (channel->gap != gap)
        channel->gap = gap, channel->tag_count = 0;
    int place = 0;
    while (place < channel->tag_count && channel->tags[place] != operation.tag)
        place++;
    if (place == KEPT_TAGS)
        return false;
    if (place == channel->tag_count)
        channel->tags[place] = operation.tag, channel->kept[channel->tag_count++] = 0;
    return channel->kept[place] < KEPT_OF_TAG && ++channel->kept[place];
}

void mpi_count_as_missed(struct mpi_operation operation)
{
    struct key key = channel_key(operation);
    if (key.peer < 0 || operation.tag < 0 || operation.pattern == LP_MPI_PROBE)
        return;
    struct channel *channel = entry_in(&channels, of_channels, &key, true);
    if (!channel)
        return;
    channel->may_have_counts = true;
    struct digits *digits;
    for (key = row_of(key, operation.tag); (digits = entry_in(&counts, of_digits, &key, true));
         key.place++)
        if ((digits->of_tags ^= bit_of(operation.tag)) & bit_of(operation.tag))
            return; /* Nothing is carried. */
}

/* The count starts again from 0. A higher digit exists only once all lower ones do. */
static int64_t take_count(struct key channel, int tag)
{
    int64_t count = 0;
    struct digits *digits;
    for (struct key key = row_of(channel, tag);
         (digits = entry_in(&counts, of_digits, &key, false)); key.place++) {
        if (digits->of_tags & bit_of(tag))
            count |= INT64_C(1) << key.place % TAGS_IN_ROW;
        digits->of_tags &= ~bit_of(tag);
    }
    return count;
}

static void tell_of_tag(struct key channel, int tag)
{
    static const enum lp_mpi patterns[] = {
        [SENDING] = LP_MPI_SEND, [RECEIVING] = LP_MPI_RECEIVE, [COLLECTIVE] = LP_MPI_LOOSE};
    int64_t count = take_count(channel, tag);
    if (count)
        FACT(LP_MISSED, patterns[channel.communicator_and_side & 3],
             (int64_t)(channel.communicator_and_side >> 2), channel.peer, tag, count);
}

static bool fits(struct key key, struct key wanted)
{
    return key.communicator_and_side == wanted.communicator_and_side &&
           (wanted.peer < 0 || key.peer == wanted.peer);
}

static void tell_of_all_tags(struct key wanted)
{
    bool has_any = false;
    EACH_SLOT (struct channel, each, channels)
        if (fits(each->key, wanted))
            has_any |= each->may_have_counts, each->may_have_counts = false;
    if (has_any)
        EACH_SLOT (struct digits, each, counts)
            while (each->of_tags && fits(each->key, wanted))
                tell_of_tag(each->key, row_of(each->key, each->key.place).place +
                                           __builtin_ctzll(each->of_tags));
}

void mpi_tell_missed(struct mpi_operation operation)
{
    struct key wanted = channel_key(operation);
    if (operation.tag < 0)
        tell_of_all_tags(wanted);
    else if (wanted.peer >= 0)
        tell_of_tag(wanted, operation.tag);
    else
        EACH_SLOT (struct channel, each, channels)
            if (each->may_have_counts && fits(each->key, wanted))
                tell_of_tag(each->key, operation.tag);
}

void mpi_forget_missed_on(word communicator)
{
    bool has_any = false;
    EACH_SLOT (struct channel, each, channels)
        if (each->key.communicator_and_side >> 2 == communicator)
            has_any |= each->may_have_counts, each->may_have_counts = false;
    if (has_any)
        EACH_SLOT (struct digits, each, counts)
            if (each->key.communicator_and_side >> 2 == communicator)
                each->of_tags = 0;
}

void mpi_forget_exchanges(void)
{
    free(channels.slots), free(counts.slots);
    channels = counts = (struct table){0};
}
