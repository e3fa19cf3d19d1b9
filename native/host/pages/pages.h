/* Reading and writing whole tables of a SQLite file by their b-tree pages, which is several times
 * as fast as SQL. The layout is that of https://sqlite.org/fileformat2.html.
 *
 * This knows nothing of schemas, indexes, journals or locks. src/longpole/columns/pages.py
 * calls it, and SQLite is its oracle in tests/formats/test_pages.py. */
#pragma once

#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

struct lp_file {
    int64_t descriptor;
    int64_t page_size;
    int64_t usable_size; /* What is left of a page after the bytes that extensions reserve. */
    int64_t page_count;
};

/* Every value is 64 bits: an integer, the bits of a double, or the number of a text. NULL is
 * INT64_MIN, a NaN and -1 in turn. */
enum lp_record { LP_SKIPPED, LP_INTEGER, LP_REAL, LP_TEXT };

/* Text i is the bytes from bounds[i] to bounds[i + 1]. */
struct lp_texts {
    int64_t count;
    int64_t *bounds;
    uint8_t *bytes;
};

enum lp_status {
    LP_MORE,
    LP_END,
    LP_UNUSUAL, /* The next row may be valid, but only SQLite knows what it means. */
    LP_DAMAGED,
    LP_FAILED, /* The system could not read or allocate. */
};

struct lp_batch {
    int64_t capacity;
    int64_t *values; /* [][capacity]: the rowids, then each column that is not skipped. */
    int64_t count;
    int64_t page;          /* Where reading stopped. */
    struct lp_texts texts; /* Distinct. They are the reader's, until its next batch. */
};

struct lp_reader;

/* A row from before a column was added lacks it. That reads as NULL, except that a row with fewer
 * than `least_columns` is unusual. The seed is for hashing: odd and random. NULL if out of memory.
 */
EXPORTED struct lp_reader *lp_open_table(const struct lp_file *file, int64_t root, int64_t columns,
                                         const uint8_t *types, int64_t least_columns,
                                         uint64_t seed);
/* Whatever the status, the rows in the batch are good. No bytes in the file can make this read
 * out of bounds, or take more than time and memory in proportion to them. */
EXPORTED enum lp_status lp_read_rows(struct lp_reader *reader, struct lp_batch *batch);
EXPORTED void lp_close_table(struct lp_reader *reader);

struct lp_column {
    int64_t type;
    const int64_t *values;
    int64_t step; /* 1, or 0 for one value in every row. */
    struct lp_texts texts;
};

struct lp_child {
    int64_t page, last_rowid;
};

/* Both append pages to the file and count them in it, and return -errno on failure. */

/* Rowids rise. Returns the count of `leaves`, which have room for one for each row. */
EXPORTED int64_t lp_write_leaves(struct lp_file *file, int64_t rows, const int64_t *rowids,
                                 int64_t width, const struct lp_column *columns,
                                 struct lp_child *leaves);
/* Appends pages of `size` bytes as they are, and gives their numbers. */
EXPORTED int64_t lp_append_pages(struct lp_file *file, int64_t count, int64_t size,
                                 const uint8_t *pages, int64_t *numbers);
/* Puts a tree over two or more leaves, with its top on the page `root`. It overwrites `children`.
 */
EXPORTED int64_t lp_write_tree(struct lp_file *file, int64_t root, int64_t count,
                               struct lp_child *children);
