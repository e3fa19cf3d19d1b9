/* Prints the nanoseconds that a ROCTx push and pop take, or else a call of an empty function. */
#include <stdio.h>
#include <time.h>

enum { COUNT = 500000 };

#ifdef ROCTX
#include <roctx.h>
#define STEP() (roctxRangePush("step"), roctxRangePop())
#else
__attribute__((noinline)) static void empty(void)
{
    __asm__ volatile("");
}
#define STEP() empty()
#endif

int main(void)
{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < COUNT; i++)
        STEP();
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / COUNT);
}
