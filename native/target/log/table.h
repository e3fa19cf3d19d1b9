/* A hash table that grows, and never loses an entry. Its user locks it, and may allocate.
 *
 * An entry begins with its key, of at most 16 bytes and without padding. A key of zeros marks a
 * free slot. All of this is inline, so that a constant shape makes a look-up a few instructions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct table_shape {
    size_t key_size, entry_size;
    size_t first_capacity; /* A power of two. */
};

struct table {
    void *slots;
    size_t capacity;
    size_t used; /* Whoever fills a free slot counts it here. */
};

static inline bool is_free_slot(const void *slot, struct table_shape shape)
{
    static const uint64_t zeros[2];
    return memcmp(slot, zeros, shape.key_size) == 0;
}

/* The entry with this key, or else the free slot where it belongs. The table must have slots. */
static inline void *slot_in(const struct table *table, struct table_shape shape, const void *key)
{
    const uint64_t mixer = 0x9e3779b97f4a7c15u;
    uint64_t words[2] = {0};
    memcpy(words, key, shape.key_size);
    for (size_t i = (words[0] + words[1] * mixer) * mixer >> 32;; i++) {
        char *slot = (char *)table->slots + (i & (table->capacity - 1)) * shape.entry_size;
        if (memcmp(slot, key, shape.key_size) == 0 || is_free_slot(slot, shape))
            return slot;
    }
}

/* Makes room for one more entry, which may move the others. False if there is no memory for it. */
static inline bool make_room_in(struct table *table, struct table_shape shape)
{
    if (2 * table->used < table->capacity)
        return true;
    size_t capacity = table->capacity ? 2 * table->capacity : shape.first_capacity;
    struct table larger = {calloc(capacity, shape.entry_size), capacity, table->used};
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < table->capacity; i++) {
        const char *entry = (char *)table->slots + i * shape.entry_size;
        if (!is_free_slot(entry, shape))
            memcpy(slot_in(&larger, shape, entry), entry, shape.entry_size);
    }
    free(table->slots);
    *table = larger;
    return true;
}

/* The entry with this key, which is added if `adds` and there is room. Otherwise NULL. */
static inline void *entry_in(struct table *table, struct table_shape shape, const void *key,
                             bool adds)
{
    adds = adds && make_room_in(table, shape);
    void *slot = table->slots ? slot_in(table, shape, key) : NULL;
    if (!slot || !is_free_slot(slot, shape))
        return slot;
    table->used += adds;
    return adds ? memcpy(slot, key, shape.key_size) : NULL;
}

#define EACH_SLOT(type, each, table)                                                               \
    for (type *each = (table).slots; each < (type *)(table).slots + (table).capacity; each++)
