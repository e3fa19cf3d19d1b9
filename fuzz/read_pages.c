/* A target for libFuzzer: each input is a SQLite file, whose table at page 2 is read to its end. */
#include "pages/pages.h"

#include <assert.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HEADER = 100, COLUMNS = 6, CAPACITY = 7 };

static void check_texts(const struct lp_batch *batch, const int64_t *numbers)
{
    for (int64_t row = 0; row < batch->count; row++) {
        assert(numbers[row] >= -1 && numbers[row] < batch->texts.count);
        if (numbers[row] < 0)
            continue;
        const int64_t *bounds = batch->texts.bounds + numbers[row];
        for (int64_t i = bounds[0]; i < bounds[1]; i++)
            (void)((volatile uint8_t *)batch->texts.bytes)[i];
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static int descriptor = -1;
    if (size < HEADER)
        return 0;
    if (descriptor < 0)
        descriptor = memfd_create("database", 0);
    assert(!ftruncate(descriptor, 0) && pwrite(descriptor, data, size, 0) == (ssize_t)size);

    /* Bytes of the header that SQLite leaves unused say how to read. A file may have been cut since
     * its pages were counted. */
    const uint8_t *choices = data + 72;
    int64_t page_size = 512 << choices[0] % 8;
    struct lp_file file = {descriptor, page_size, page_size - data[20] % 33,
                           (int64_t)size / page_size + choices[1] % 2};
    uint8_t types[COLUMNS];
    for (int i = 0; i < COLUMNS; i++)
        types[i] = choices[3 + i] % 4;

    int64_t values[COLUMNS + 1][CAPACITY], rows = 0;
    struct lp_batch batch = {.capacity = CAPACITY, .values = values[0]};
    struct lp_reader *reader =
        lp_open_table(&file, 2, COLUMNS, types, choices[2] % 8, UINT64_C(0x9e3779b97f4a7c15));
    for (enum lp_status status = LP_MORE; status == LP_MORE;) {
        status = lp_read_rows(reader, &batch);
        assert(status != LP_FAILED && (rows += batch.count) <= (int64_t)size);
        for (int i = 0, place = 0; i < COLUMNS; i++) {
            place += types[i] != LP_SKIPPED;
            if (types[i] == LP_TEXT)
                check_texts(&batch, values[place]);
        }
    }
    lp_close_table(reader);
    return 0;
}
