/* Starting to record in a process: when it loads this library, and again after each fork. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "log/internal.h"

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

static struct lp_switches switched_off;
struct lp_switches *lp_switches = &switched_off;
_Atomic unsigned lp_generation;
char lp_folder[PATH_MAX];
struct lp_header lp_template;

static pthread_key_t exit_key;

/* Only these reach a log, because any other variable may hold a secret. */
static const char *const kept_variables[] = {
    "RANK=",
    "LOCAL_RANK=",
    "WORLD_SIZE=",
    "OMPI_COMM_WORLD_RANK=",
    "OMPI_COMM_WORLD_SIZE=",
    "PMIX_RANK=",
    "PMI_RANK=",
    "PMI_SIZE=",
    "MV2_COMM_WORLD_RANK=",
    "MPI_RANK=",
    "MPI_RANKID=",
    "MPI_LOCALRANKID=",
    "PBS_NODENUM=",
    "SLURM_PROCID=",
    "SLURM_JOB_ID=",
    "OMP_NUM_THREADS=",
    "CUDA_VISIBLE_DEVICES=",
    "HIP_VISIBLE_DEVICES=",
    "ROCR_VISIBLE_DEVICES=",
};

uint32_t lp_new_id(void)
{
    static _Atomic uint32_t last;
    return ++last;
}

void lp_info(const char *key, const char *value, size_t size)
{
    char text[4096];
    size_t used = (size_t)(stpcpy(stpcpy(text, key), "=") - text);
    size = size < sizeof text - used ? size : sizeof text - used;
    memcpy(text + used, value, size);
    lp_append_text(LP_INFO, 0, text, used + size);
}

static void describe_host(void)
{
    struct utsname host;
    if (uname(&host) == 0) {
        lp_info("hostname", host.nodename, strlen(host.nodename));
        lp_info("system_name", host.sysname, strlen(host.sysname));
        lp_info("release", host.release, strlen(host.release));
        lp_info("version", host.version, strlen(host.version));
        lp_info("hardware_name", host.machine, strlen(host.machine));
    }
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    int64_t offset = wall.tv_sec * 1000000000 + wall.tv_nsec - (int64_t)lp_boottime();
    lp_info("wall_offset", (const char *)&offset, sizeof offset);
}

static void describe_program(void)
{
    char command[4000];
    lp_info("command", command, lp_read_file("/proc/self/cmdline", command, sizeof command));
    for (char **entry = environ; entry && *entry; entry++)
        for (size_t i = 0; i < sizeof kept_variables / sizeof *kept_variables; i++)
            if (strncmp(*entry, kept_variables[i], strlen(kept_variables[i])) == 0)
                lp_info("environment", *entry, strlen(*entry));
}

static uint64_t birth_ticks(void)
{
    char status[1024];
    lp_read_file("/proc/self/stat", status, sizeof status);
    const char *at = strrchr(status, ')'); /* The name before it may hold spaces. */
    for (int field = 2; at && field < 22; field++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

static uint64_t boot_hash(void)
{
    char id[64];
    uint64_t hash = 0xcbf29ce484222325u;
    for (size_t i = 0, size = lp_read_file("/proc/sys/kernel/random/boot_id", id, sizeof id);
         i < size; i++)
        hash = (hash ^ (unsigned char)id[i]) * 0x100000001b3u;
    return hash;
}

/* The TSC is cheaper to read than any clock, but only sound where the kernel itself uses it. */
static enum lp_clock choose_clock(void)
{
#ifdef __x86_64__
    char source[32];
    const char *wanted = getenv("LONGPOLE_CLOCK");
    lp_read_file("/sys/devices/system/clocksource/clocksource0/current_clocksource", source,
                 sizeof source);
    if (strcmp(source, "tsc\n") == 0 && !(wanted && strcmp(wanted, "boottime") == 0))
        return LP_CLOCK_TSC;
#endif
    return LP_CLOCK_BOOTTIME;
}

static void begin_image(void)
{
    lp_template.pid = getpid();
    lp_template.ppid = getppid();
    lp_template.born = birth_ticks();
    lp_template.image = lp_boottime();
    lp_generation++;
    lp_switches->tsc = lp_template.clock == LP_CLOCK_TSC;
    lp_switches->on = true;
    lp_receive(LP_OBJECT(LP_PROCESS_START, lp_template.pid), 1);
    describe_host();
    lp_request_clock_pair(); /* It takes two pairs to give the TSC's rate. */
    describe_program();
}

static void end_thread(void *unused)
{
    (void)unused;
    lp_request_clock_pair();
    lp_append(LP_SIGNAL, LP_OBJECT(LP_THREAD_END, pthread_self()));
    lp_close_log(lp_recording());
}

void lp_watch_thread_exit(void)
{
    pthread_setspecific(exit_key, &exit_key);
}

static void after_fork_in_child(void)
{
    int saved_errno = errno;
    lp_close_log(false); /* The file is still the parent's. */
    begin_image();
    errno = saved_errno;
}

/* The check of the pid is for a child of vfork, which shares our memory until it exits. */
void lp_note_exit(void)
{
    if (lp_recording() && getpid() == lp_template.pid) {
        lp_request_clock_pair();
        lp_append(LP_SIGNAL, LP_OBJECT(LP_PROCESS_END, lp_template.pid));
    }
}

__attribute__((destructor)) static void unload(void)
{
    lp_note_exit();
}

__attribute__((constructor)) static void load(void)
{
    const char *folder = getenv("LONGPOLE_LOGS");
    if (!folder || strlen(folder) >= sizeof lp_folder)
        return;
    int saved_errno = errno;
    void *page =
        mmap(NULL, sizeof *lp_switches, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED && pthread_key_create(&exit_key, end_thread) == 0) {
        madvise(page, sizeof *lp_switches, MADV_WIPEONFORK);
        lp_switches = page;
        strcpy(lp_folder, folder);
        lp_template =
            (struct lp_header){.version = LP_VERSION, .clock = choose_clock(), .boot = boot_hash()};
        pthread_atfork(NULL, NULL, after_fork_in_child);
        begin_image();
    }
    errno = saved_errno;
}
