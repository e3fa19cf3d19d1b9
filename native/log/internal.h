/* What the parts of the log writer share. */
#pragma once

#include <limits.h>

#include "log/log.h"

/* The process's state (process.c). */
extern char lp_folder[PATH_MAX];
extern struct lp_header lp_template;
void lp_watch_thread_exit(void);
void lp_note_exit(void);

/* One thread's file (file.c). Functions that can fail return an errno value. */
struct lp_file {
    struct lp_header *header;
    struct lp_slot *chunk;
    size_t chunk_size, size;
    unsigned serial;
};

int lp_file_create(struct lp_file *file);
int lp_file_grow(struct lp_file *file, size_t at_least);
void lp_file_close(struct lp_file *file, const struct lp_slot *used_up_to);
size_t lp_read_file(const char *path, char *buffer, size_t capacity);

/* The calling thread's log (append.c). */
void lp_close_log(bool trim);
void lp_request_clock_pair(void);
