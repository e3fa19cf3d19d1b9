/* Building a table's tree from the bottom up, on new pages at the end of the file. */
#include "layout.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

enum { BUFFER_SIZE = 1 << 19, SLACK = 8 /* An integer is stored as a whole word, then cut. */ };

struct output {
    struct lp_file *file;
    uint8_t *buffer; /* The last pages of the file, not yet written. */
    int64_t buffered, pages_before;
    int error;

    uint8_t *page; /* The tree page that is being filled. */
    int64_t header_size, cells, content_start;
};

static void put_number(uint8_t *to, int64_t value, int size)
{
    uint64_t word = htobe64((uint64_t)value << (64 - 8 * size));
    memcpy(to, &word, (size_t)size);
}

static inline int varint_size(uint64_t value)
{
    return value >> 56 ? LONGEST_VARINT : (70 - __builtin_clzll(value | 1)) / 7;
}

static inline uint8_t *put_varint(uint8_t *to, uint64_t value)
{
    if (value < 0x80) {
        *to = (uint8_t)value;
        return to + 1;
    }
    int size = varint_size(value), last = size - 1;
    to[last] = size == LONGEST_VARINT ? (uint8_t)value : value & 0x7f;
    value >>= size == LONGEST_VARINT ? 8 : 7;
    for (; last-- > 0; value >>= 7)
        to[last] = (uint8_t)value | 0x80;
    return to + size;
}

static void write_at(struct output *out, int64_t page, const uint8_t *bytes, int64_t size)
{
    for (int64_t done = 0; done < size && !out->error;) {
        ssize_t put = pwrite((int)out->file->descriptor, bytes + done, (size_t)(size - done),
                             (page - 1) * out->file->page_size + done);
        out->error = put < 0 && errno != EINTR ? errno : 0;
        done += put > 0 ? put : 0;
    }
}

static void flush(struct output *out)
{
    write_at(out, out->file->page_count - out->buffered + 1, out->buffer,
             out->buffered * out->file->page_size);
    out->buffered = 0;
}

static int64_t next_page(const struct lp_file *file)
{
    return file->page_count + 1 + (file->page_count + 1 == lock_page(file));
}

/* Zeros, for the caller to fill before it asks for another. */
static uint8_t *append_page(struct output *out)
{
    int64_t page = next_page(out->file), size = out->file->page_size;
    uint8_t *bytes;
    do {
        if (out->buffered * size == BUFFER_SIZE)
            flush(out);
        bytes = memset(out->buffer + out->buffered++ * size, 0, (size_t)size);
    } while (++out->file->page_count < page);
    return bytes;
}

static void begin_page(struct output *out, uint8_t type)
{
    memset(out->page, 0, (size_t)out->file->page_size);
    out->page[0] = type;
    out->header_size = type == LEAF_PAGE ? LEAF_HEADER : INTERIOR_HEADER;
    out->cells = 0, out->content_start = out->file->usable_size;
}

static int has_room(const struct output *out, int64_t size)
{
    return out->header_size + 2 * (out->cells + 1) + size <= out->content_start;
}

static uint8_t *add_cell(struct output *out, int64_t size)
{
    out->content_start -= size;
    put_number(out->page + out->header_size + 2 * out->cells++, out->content_start, 2);
    put_number(out->page + CELL_COUNT, out->cells, 2);
    put_number(out->page + CONTENT_START, out->content_start, 2);
    return out->page + out->content_start;
}

static struct lp_child end_page(struct output *out, int64_t last_rowid)
{
    memcpy(append_page(out), out->page, (size_t)out->file->page_size);
    return (struct lp_child){out->file->page_count, last_rowid};
}

static struct output open_output(struct lp_file *file)
{
    uint8_t *buffer = malloc((size_t)(BUFFER_SIZE + file->page_size));
    return (struct output){.file = file,
                           .buffer = buffer,
                           .pages_before = file->page_count,
                           .page = buffer ? buffer + BUFFER_SIZE : NULL,
                           .error = buffer ? 0 : ENOMEM};
}

static int64_t close_output(struct output *out, int64_t result)
{
    flush(out);
    free(out->buffer);
    /* Only a hint. The disk then works while we do, and the final fsync has little to wait for. */
    if ((out->file->page_count - out->pages_before) * out->file->page_size >= BUFFER_SIZE)
        sync_file_range((int)out->file->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    return out->error ? -out->error : result;
}

static inline uint64_t integer_type(int64_t value)
{
    static const uint8_t by_size[] = {0, 1, 2, 3, 4, 5, 5, 6, 6};
    if (value == 0 || value == 1)
        return ZERO_VALUE + (uint64_t)value;
    return value == INT64_MIN ? NULL_VALUE : by_size[(71 - __builtin_clrsbll(value)) / 8];
}

/* Appends a value to a record's body, and returns its serial type. */
static inline uint64_t put_value(uint8_t **body, const struct lp_column *column, int64_t value)
{
    if (column->type == LP_TEXT) {
        if (value < 0)
            return NULL_VALUE;
        const int64_t *bounds = column->texts.bounds + value;
        size_t size = (size_t)(bounds[1] - bounds[0]);
        *body = mempcpy(*body, column->texts.bytes + bounds[0], size);
        return FIRST_TEXT + 2 * size;
    }
    double real;
    memcpy(&real, &value, sizeof real);
    uint64_t type = column->type == LP_INTEGER ? integer_type(value)
                    : isnan(real)              ? NULL_VALUE
                                               : REAL_VALUE;
    uint64_t size = value_size(type), word = htobe64((uint64_t)value << (64 - 8 * size) % 64);
    memcpy(*body, &word, sizeof word);
    *body += size;
    return type;
}

static int64_t longest_body(int64_t width, const struct lp_column *columns)
{
    int64_t total = SLACK;
    for (const struct lp_column *column = columns; column < columns + width; column++) {
        int64_t longest = 8;
        for (int64_t i = 0; i < column->texts.count; i++) {
            int64_t size = column->texts.bounds[i + 1] - column->texts.bounds[i];
            longest = size > longest ? size : longest;
        }
        total += longest;
    }
    return total;
}

/* Makes a row's record so that its values begin at `body`. Going by column from there, and putting
 * the header in front afterwards, takes one pass. Returns where the record begins. */
static uint8_t *make_record(uint8_t *types, uint8_t *body, int64_t width,
                            const struct lp_column *columns, int64_t row, int64_t *size)
{
    uint8_t *type = types, *end = body;
    for (const struct lp_column *column = columns; column < columns + width; column++)
        type = put_varint(type, put_value(&end, column, column->values[row * column->step]));
    /* The header's size counts the varint that holds it. */
    uint64_t listed = (uint64_t)(type - types);
    uint64_t header_size = listed + (uint64_t)varint_size(listed + (uint64_t)varint_size(listed));
    memcpy(put_varint(body - header_size, header_size), types, listed);
    *size = end - (body - header_size);
    return body - header_size;
}

static void write_overflow(struct output *out, uint8_t *link, const uint8_t *rest, int64_t size)
{
    int64_t each = out->file->usable_size - LINK_SIZE;
    for (int64_t done = 0; done < size; done += each) {
        put_number(link, next_page(out->file), LINK_SIZE);
        link = append_page(out);
        memcpy(link + LINK_SIZE, rest + done, (size_t)(size - done < each ? size - done : each));
    }
}

int64_t lp_write_leaves(struct lp_file *file, int64_t rows, const int64_t *rowids, int64_t width,
                        const struct lp_column *columns, struct lp_child *leaves)
{
    int64_t longest_header = LONGEST_VARINT * (width + 1), count = 0;
    struct output out = open_output(file);
    uint8_t *scratch = malloc((size_t)(2 * longest_header + longest_body(width, columns)));
    out.error = scratch ? out.error : ENOMEM;
    if (!out.error)
        begin_page(&out, LEAF_PAGE);
    for (int64_t row = 0, size; row < rows && !out.error; row++) {
        uint8_t *record =
            make_record(scratch, scratch + 2 * longest_header, width, columns, row, &size);
        int64_t local = local_size(file, size);
        int64_t cell_size = varint_size((uint64_t)size) + varint_size((uint64_t)rowids[row]) +
                            local + LINK_SIZE * (local < size);
        bool would_be_alone = row > 0 && row == rows - 1 && count == 0; /* A tree needs two. */
        if (would_be_alone || !has_room(&out, cell_size)) {
            leaves[count++] = end_page(&out, rowids[row - 1]);
            begin_page(&out, LEAF_PAGE);
        }
        uint8_t *cell = put_varint(add_cell(&out, cell_size), (uint64_t)size);
        cell = mempcpy(put_varint(cell, (uint64_t)rowids[row]), record, (size_t)local);
        write_overflow(&out, cell, record + local, size - local);
    }
    if (out.cells)
        leaves[count++] = end_page(&out, rowids[rows - 1]);
    free(scratch);
    return close_output(&out, count);
}

int64_t lp_append_pages(struct lp_file *file, int64_t count, int64_t size, const uint8_t *pages,
                        int64_t *numbers)
{
    struct output out = open_output(file);
    out.error = size == file->page_size ? out.error : EINVAL;
    for (int64_t i = 0; i < count && !out.error; i++) {
        memcpy(append_page(&out), pages + i * size, (size_t)size);
        numbers[i] = file->page_count;
    }
    return close_output(&out, 0);
}

static void fill_interior(struct output *out, const struct lp_child *children, int64_t count)
{
    begin_page(out, INTERIOR_PAGE);
    for (int64_t i = 0; i < count - 1; i++) {
        uint64_t key = (uint64_t)children[i].last_rowid;
        uint8_t *cell = add_cell(out, LINK_SIZE + varint_size(key));
        put_number(cell, children[i].page, LINK_SIZE);
        put_varint(cell + LINK_SIZE, key);
    }
    put_number(out->page + LAST_CHILD, children[count - 1].page, LINK_SIZE);
}

int64_t lp_write_tree(struct lp_file *file, int64_t root, int64_t count, struct lp_child *children)
{
    int64_t most = (file->usable_size - INTERIOR_HEADER) / (2 + LINK_SIZE + LONGEST_VARINT);
    struct output out = open_output(file);
    while (count > most && !out.error) {
        /* Shared out evenly, so that no page is left with a single child. */
        int64_t parents = (count + most - 1) / most;
        for (int64_t parent = 0; parent < parents; parent++) {
            int64_t first = count * parent / parents, stop = count * (parent + 1) / parents;
            fill_interior(&out, children + first, stop - first);
            children[parent] = end_page(&out, children[stop - 1].last_rowid);
        }
        count = parents;
    }
    if (!out.error) {
        fill_interior(&out, children, count);
        write_at(&out, root, out.page, file->page_size);
    }
    return close_output(&out, 0);
}
