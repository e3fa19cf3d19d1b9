/* OpenMP programs whose parts can really be made faster: teams NAME [PART=FACTOR]. */
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#define UNSEEN __attribute__((no_instrument_function))

static const char *change = "";

UNSEEN static void spin(const char *part, double rounds)
{
    if (strncmp(change, part, strlen(part)) == 0)
        rounds /= atof(change + strlen(part) + 1);
    for (volatile double x = 1; rounds > 0; rounds--)
        x = x * 0.999 + 0.001;
}

void refine(void)
{
    spin("refine", 2e7);
}

void smooth(void)
{
    spin("smooth", 1e7);
}

UNSEEN static void barriers(void)
{
#pragma omp parallel num_threads(2)
    for (int step = 0; step < 15; step++) {
        omp_get_thread_num() ? refine() : smooth();
#pragma omp barrier
    }
}

UNSEEN static void tasks(void)
{
#pragma omp parallel num_threads(2)
#pragma omp single
    for (int step = 0; step < 15; step++) {
#pragma omp task
        refine();
        smooth();
#pragma omp taskwait
    }
}

int main(int count, char **arguments)
{
    change = count > 2 ? arguments[2] : change;
    strcmp(arguments[1], "omp_tasks") ? barriers() : tasks();
}
