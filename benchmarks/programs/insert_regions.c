/* Fills a rocpd file by rocprofv3's method: statements of 1,024 rows, with foreign keys on.
 * Usage: insert_regions DATABASE TABLE_SUFFIX PID CATEGORY_ID ROWS
 * ROWS is a file of int64 triples: start, end and the id of a name. It prints the seconds taken. */
#include <sqlite3.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCH = 1024 };
static sqlite3 *db;

static void check(int status)
{
    if (status != SQLITE_OK && status != SQLITE_DONE) {
        fprintf(stderr, "%s\n", sqlite3_errmsg(db));
        exit(1);
    }
}

static sqlite3_stmt *prepare(const char *table, const char *suffix, const char *columns,
                             const char *places, size_t rows)
{
    sqlite3_str *text = sqlite3_str_new(db);
    sqlite3_str_appendf(text, "INSERT INTO rocpd_%s%s (%s) VALUES ", table, suffix, columns);
    for (size_t row = 0; row < rows; row++)
        sqlite3_str_appendf(text, "%s(%s)", row ? "," : "", places);
    char *sql = sqlite3_str_finish(text);
    sqlite3_stmt *statement;
    check(sqlite3_prepare_v2(db, sql, -1, &statement, NULL));
    sqlite3_free(sql);
    return statement;
}

static void bind(sqlite3_stmt *statement, size_t row, const int64_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        check(sqlite3_bind_int64(statement, (int)(row * count + i + 1), values[i]));
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    FILE *input = argc == 6 ? fopen(argv[5], "rb") : NULL;
    if (!input)
        return 2;
    int64_t pid = atoll(argv[3]), category = atoll(argv[4]), id = 0, rows[BATCH][3];
    double began = now();
    check(sqlite3_open(argv[1], &db));
    check(sqlite3_exec(db, "PRAGMA foreign_keys = ON; BEGIN", NULL, NULL, NULL));
    sqlite3_stmt *events = NULL, *regions = NULL;
    for (size_t count; (count = fread(rows, sizeof *rows, BATCH, input)) > 0;) {
        if (!events || count < BATCH) {
            sqlite3_finalize(events), sqlite3_finalize(regions);
            events = prepare("event", argv[2],
                             "id, category_id, stack_id, parent_stack_id, correlation_id",
                             "?,?,?,?,?", count);
            regions = prepare("region", argv[2], "id, nid, pid, tid, start, end, name_id, event_id",
                              "?,?,?,?,?,?,?,?", count);
        }
        for (size_t i = 0; i < count; i++) {
            id++;
            bind(events, i, (int64_t[]){id, category, id, 0, 0}, 5);
            bind(regions, i, (int64_t[]){id, 1, pid, pid, rows[i][0], rows[i][1], rows[i][2], id},
                 8);
        }
        check(sqlite3_step(events)), check(sqlite3_reset(events));
        check(sqlite3_step(regions)), check(sqlite3_reset(regions));
    }
    sqlite3_finalize(events), sqlite3_finalize(regions);
    check(sqlite3_exec(db, "COMMIT", NULL, NULL, NULL));
    check(sqlite3_close(db));
    printf("%f\n", now() - began);
    return 0;
}
