/* Programs that each do one thing which recording makes dearer, very often: busy KIND COUNT */
#include <poll.h>
#include <pthread.h>
#include <roctx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static long count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void work(long steps)
{
    for (unsigned long state = 1; steps--; state = state * state + 3)
        __asm__ volatile("" : "+r"(state));
}

static void compute(void)
{
    work(count);
}

static void markers(void)
{
    for (long i = 0; i < count; i++) {
        roctxRangePushA("item");
        work(200);
        roctxRangePop();
    }
}

static void *nothing(void *unused)
{
    return unused;
}

static void threads(void)
{
    pthread_t thread;
    for (long i = 0; i < count; i++)
        if (pthread_create(&thread, NULL, nothing, NULL) == 0)
            pthread_join(thread, NULL);
}

static void forks(void)
{
    for (long i = 0; i < count; i++)
        if (fork() == 0)
            _exit(0);
        else
            wait(NULL);
}

static void *lock_often(void *unused)
{
    for (long i = 0; i < count; i++) {
        pthread_mutex_lock(&mutex);
        work(50);
        pthread_mutex_unlock(&mutex);
        work(50);
    }
    return unused;
}

static void own_lock(void)
{
    lock_often(NULL);
}

static void shared_lock(void)
{
    pthread_t other;
    pthread_create(&other, NULL, lock_often, NULL);
    lock_often(NULL);
    pthread_join(other, NULL);
}

/* Two processes pass a byte back and forth. */
static void ping_pong(void)
{
    int ends[2];
    char byte = 0;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (fork() == 0) {
        for (close(ends[0]); read(ends[1], &byte, 1) > 0 && write(ends[1], &byte, 1) > 0;)
            continue;
        _exit(0);
    }
    for (long i = 0; i < count && write(ends[0], &byte, 1) > 0 && read(ends[0], &byte, 1) > 0; i++)
        continue;
    close(ends[0]);
    wait(NULL);
}

static void naps(void)
{
    for (long i = 0; i < count; i++)
        usleep(10);
}

/* Lines go through stdio into a socket, and the reader polls before it takes each. */
static void lines(void)
{
    int ends[2];
    char line[16];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (fork() == 0) {
        struct pollfd input = {ends[1], POLLIN, 0};
        for (close(ends[0]); poll(&input, 1, -1) > 0 && read(ends[1], line, sizeof line) > 0;)
            continue;
        _exit(0);
    }
    FILE *output = fdopen(ends[0], "w");
    setvbuf(output, NULL, _IOLBF, 0);
    for (long i = 0; i < count; i++)
        fprintf(output, "%15ld\n", i);
    fclose(output);
    wait(NULL);
}

int main(int given, char **arguments)
{
#define KIND(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } kinds[] = {KIND(compute),  KIND(markers),     KIND(threads),   KIND(forks),
                 KIND(own_lock), KIND(shared_lock), KIND(ping_pong), KIND(lines),
                 KIND(naps)};
    for (size_t i = 0; given == 3 && i < sizeof kinds / sizeof *kinds; i++)
        if (strcmp(kinds[i].name, arguments[1]) == 0) {
            count = atol(arguments[2]);
            kinds[i].run();
            return 0;
        }
    return 2;
}
