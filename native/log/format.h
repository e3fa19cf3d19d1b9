/* The log: one file for each thread, a header and then 16-byte slots, in the machine's byte order.
 * src/longpole/formats/logs/layout.py mirrors this file.
 *
 * A slot counts once its word is not zero, and the word is written last. So whatever stops the
 * program, a reader sees whole records and zeros. Text and extra numbers go in LP_DATA slots after
 * their record, and are written before it. Every slot names its own type, which lets a reader
 * treat the file as an array instead of parsing it. */
#pragma once

#include <stdint.h>

#define LP_MAGIC "\x89LPLOG\r\n"
#define LP_VERSION 1

enum lp_clock { LP_CLOCK_BOOTTIME, LP_CLOCK_TSC };

struct lp_header {
    char magic[8];
    uint32_t version;
    uint32_t clock;
    int32_t pid, ppid, tid;
    int32_t stop_errno;  /* Why the log could not grow, or 0. */
    uint64_t born;       /* The process's start in clock ticks since boot; exec keeps it. */
    uint64_t image;      /* CLOCK_BOOTTIME when this program began to record; exec renews it. */
    uint64_t boot;       /* A hash of the kernel's boot id: equal where clocks are shared. */
    uint64_t stop_time;  /* When the first record was dropped. */
    uint64_t dropped[8]; /* Records that were not stored, by enum lp_loss. */
};

enum lp_loss { LP_LOST_OTHER, LP_LOST_CALLS, LP_LOST_MARKERS };

struct lp_slot {
    uint64_t time;
    uint64_t word; /* The type in the low byte, and a 56-bit payload above it. */
};

/* A record with text has the text's length in the low 24 bits of its payload, and a key above. */
enum lp_type {
    LP_DATA = 1,    /* 15 bytes: the time field, then the payload. */
    LP_CLOCK,       /* Payload: CLOCK_BOOTTIME minus the header's image, at this TSC time. */
    LP_INFO,        /* Text: "key=value" about the process. */
    LP_THREAD_NAME, /* Text. */
    LP_NAME,        /* Key: a function's id. Text: category, name, file and line, apart by NULs. */
    LP_ENTER,       /* Payload: a function's id. */
    LP_EXIT,        /* Payload: a function's id. */
    LP_MARK,        /* Text. */
    LP_BEGIN,       /* Text. A range, which the next LP_END with its key closes. */
    LP_END,         /* Payload: the key. */
    LP_WAIT,        /* Payload: enum lp_wait. */
    LP_WOKEN,       /* Payload: the object whose signal ended the wait, or LP_TIMED_OUT. */
    LP_SIGNAL,      /* Payload: an object. */
    LP_RECEIVE,     /* Payload: an object. Data: which signal, counting back from 1; 0 for all. */
};

enum lp_wait { LP_WAIT_SEMAPHORE, LP_WAIT_JOIN };

/* An object is a 48-bit number in one of these spaces. Addresses belong to one process. */
enum lp_space { LP_ADDRESS, LP_THREAD_START, LP_THREAD_END, LP_PROCESS_START, LP_PROCESS_END };

#define LP_OBJECT(space, number) ((uint64_t)(space) << 48 | ((uint64_t)(number) & 0xffffffffffffu))
#define LP_TIMED_OUT 0
#define LP_DATA_BYTES 15
#define LP_MAX_TEXT 16384

_Static_assert(sizeof(struct lp_header) == 128, "the header is part of the format");
_Static_assert(sizeof(struct lp_slot) == 16, "the slot is part of the format");
