/* Scans and searches within groups of rows, where each group's rows are adjacent. */
#include "loops.h"

/* The largest value so far, starting afresh in each group. */
LOOP lp_running_max(int64_t count, const int64_t *group, const int64_t *value, int64_t *result)
{
    for (int64_t i = 0; i < count; i++) {
        int carries = i > 0 && group[i - 1] == group[i] && result[i - 1] > value[i];
        result[i] = carries ? result[i - 1] : value[i];
    }
    return 0;
}

/* For each query, the last row of its group with a value at most the query's, or -1. Rows are
 * sorted by group, then value. */
LOOP lp_find_last(int64_t count, const int64_t *group, const int64_t *value, int64_t queries,
                  const int64_t *in_group, const int64_t *at_most, int64_t *found)
{
    for (int64_t q = 0; q < queries; q++) {
        int64_t low = 0, high = count;
        while (low < high) {
            int64_t middle = low + (high - low) / 2;
            if (group[middle] < in_group[q] ||
                (group[middle] == in_group[q] && value[middle] <= at_most[q]))
                low = middle + 1;
            else
                high = middle;
        }
        found[q] = low > 0 && group[low - 1] == in_group[q] ? low - 1 : -1;
    }
    return 0;
}
