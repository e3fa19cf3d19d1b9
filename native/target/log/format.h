/* The log: one file for each thread, a header and then 16-byte slots, little-endian.
 * This is the one definition. to_python.py turns it into src/longpole/log_format.py.
 *
 * A slot counts once its word is not zero, and the word is written last. So whatever stops the
 * program, a reader sees whole records and zeros. Text and extra numbers go in LP_DATA slots after
 * their record, and are written before it. Every slot names its own type, which lets a reader
 * treat the file as an array instead of parsing it.
 *
 * Damage shows against three rules. There are no gaps, so no word before `reach` is zero. A
 * log starts with an LP_CLOCK, and no time is LP_LONGEST_PAIR_INTERVAL past the latest one. And an
 * LP_CLOCK carries its own check, so that reading can resume there.
 *
 * New types may be added at the end without a new version. A reader skips one that it does not
 * know, with its data, provided that its time is not before the log's first. */
#pragma once

#include <stdint.h>

#define LP_MAGIC "\x89LPLOG\r\n"
#define LP_VERSION 1

enum lp_timer { LP_TIMER_BOOTTIME, LP_TIMER_TSC };

struct lp_header {
    char magic[8];
    uint32_t version;
    uint32_t clock;
    int32_t pid, ppid, tid;
    int32_t stop_errno; /* Why the log could not grow, or LP_OVER_BUDGET, or 0. */
    uint64_t born;      /* The process's start in clock ticks since boot; exec keeps it. */
    uint64_t image;     /* CLOCK_BOOTTIME when this program began to record; exec renews it. */
    uint64_t boot;      /* A hash of the kernel's boot id: equal where clocks are shared. */
    uint64_t stop_time; /* When the first record was dropped. */
    uint64_t dropped_other, dropped_calls, dropped_markers;
    uint64_t ignored;    /* Calls that were not wanted, but still cost a visit to the hook. */
    uint64_t first_tick; /* The log's clock at `image`. */
    uint64_t reach;      /* Records go on at least to this byte. */
    uint64_t own_ns;     /* CPU time that went to starting, growing and ending the log. */
    uint64_t charged_ns; /* The prices of steps that left no record. See own_time.h. */
};

struct lp_slot {
    uint64_t time;
    uint64_t word; /* The type in the low byte, and a 56-bit payload above it. */
};

/* A record with text has the text's length in the low 24 bits of its payload, and a key above. */
enum lp_record {
    LP_DATA = 1,     /* 15 bytes: the time field, then the payload. Padding too. */
    LP_CLOCK,        /* Payload: CLOCK_BOOTTIME less `image`. Data: CLOCK_BOOTTIME XOR the time. */
    LP_INFO,         /* Text: "key=value" about the process. */
    LP_THREAD_NAME,  /* Text. */
    LP_NAME,         /* Key: a function's id. Text: category, name, file, line, module, by NULs. */
    LP_ENTER,        /* Payload: a function's id. */
    LP_ENTER_UNSEEN, /* The same while the gate is shut, only so that the exits still pair up. */
    LP_EXIT,         /* Payload: a function's id. */
    LP_CALL, /* An LP_ENTER that its exit came straight after. Above the id: the ticks between. */
    LP_THROTTLED,    /* Payload: the id of a function that is recorded no more. */
    LP_MARK,         /* Text. */
    LP_BEGIN,        /* Text. A range, which the next LP_END with its key closes. */
    LP_BEGIN_UNSEEN, /* Empty text. */
    LP_END,          /* Payload: the key. */
    LP_SUSPEND,      /* Payload: the key of a range whose coroutine has stopped running. */
    LP_RESUME,       /* Payload: the key. */
    LP_STRAY_END,    /* A pop with nothing pushed. */
    LP_ROCTX_CALL,   /* Key: enum lp_marker_call. Text: an 8-byte handle, then a name. */
    LP_GATE,         /* Payload: 1 if events are wanted from now on, or 0. */
    LP_WAIT,         /* Payload: enum lp_wait. */
    LP_WOKEN,        /* Payload: the object whose signal ended the wait, or enum lp_no_object. */
    LP_SIGNAL,       /* Payload: an object. */
    LP_RECEIVE,      /* Payload: an object. Data: which signal, counting back from 1; 0 for all. */
    LP_WROTE,        /* Payload: a pipe or socket. Data: a count of bytes; 0 for a close. */
    LP_READ,         /* Likewise. */
    LP_CONNECTED, /* Payload: a socket. Data: a number whose low bit alone differs at its peer. */
    LP_FACT,      /* Key: enum lp_fact. Text: its 8-byte numbers, and for some a name. */
    LP_COUNTED,   /* Text: 8-byte numbers: the counters' id, ns enabled, ns running, each count. */
    LP_MAPPING,   /* Text: a struct lp_mapping, then the path of its file. */
    LP_CODE, /* Key: a native function's id. Text: a struct lp_code, a category, NUL, a name. */
    /* The payload of these three is a function's id, and above it the low 24 bits of the time at
     * which it was entered. A jump may cut into the hooks, so that call may not be open. */
    LP_JUMPED_OUT,    /* A jump leaves the call now. */
    LP_LEFT,          /* A jump that was not seen has left it earlier. */
    LP_MAY_HAVE_LEFT, /* It is inlined, and unless it returns, a jump leaves it now. */
    LP_CHILD_EXITED,  /* Payload: the pid of a child that ended by exiting, or by SIGPIPE. */
    LP_IN_HANDLER, /* The next LP_WROTE is a signal handler's. Payload: the cause, as in LP_WOKEN.
                    */
    LP_LOCKED,     /* Payload: a mutex that guards a condition, and enum lp_flag. */
    LP_NOTIFIED,   /* Payload: a condition variable, and enum lp_flag. Data: that mutex. */
    /* Key: a Python function's id. Text: the address and the size of its bytecode, in 8 bytes each,
     * then its table of lines as CPython keeps it. A long table goes on in further records. */
    LP_BYTECODE,
    /* The payloads of the next four have an enum lp_turn above their 48 bits. */
    LP_CALLBACK,  /* Payload: a handle that an event loop is to run. Data: a timer's delay in ns. */
    LP_TURN,      /* Payload: the handle that it runs from now on. */
    LP_TURN_OF,   /* Payload: the task whose turn that is, or the group of its callback. */
    LP_TURN_END,  /* Payload: how many of the task's outer calls have not returned. */
    LP_AWAITING,  /* Text: the 4-byte ids of the calls in which the task was, from the outermost. */
    LP_TASK_NAME, /* Text. */
    LP_POLLED,    /* The thread of an event loop has looked for input. */
    LP_GPU,       /* Key: enum lp_gpu. Text: its 8-byte numbers, and for some a name. */
    LP_PYTHON_FRAME, /* Key: a stack's id, from 1. Text: a struct lp_python_frame. */
    /* Payload: the id of the stack that the thread has had until now, or 0; from bit 24, how many
     * samples of its CPU time that stands for; from bit 48, how often their period has doubled.
     * Data: for how many ns it has had that stack. */
    LP_PYTHON_STACK,
    /* Payload: the ns of a gap between windows. Data: CLOCK_BOOTTIME at its end. If it is cut
     * short, a second record has the same start. */
    LP_GAP,
    LP_STARTED_BY, /* Payload: the tid of the thread's creator, whose signal fell in a gap. */
};

/* A stack of Python is a line of a function, on top of its callers' stack. 0 is none, or unknown.
 */
struct lp_python_frame {
    uint32_t callers, function, line;
};

#define LP_PYTHON_PERIOD 2000000
#define LP_MOST_DOUBLINGS 10
#define LP_MAX_PYTHON_STACKS 0xffffff

enum lp_turn {
    LP_IS_TIMER = 1,
    LP_IS_GREENLET = 2,
    LP_IS_GROUP = 4,
    LP_IS_CANCELLED = 8,
    LP_IS_DONE = 16,
    LP_IS_LOOP = 32, /* The turn is the loop's return, or else that of the greenlet that runs it. */
};

/* Part of a file in the process's memory. */
struct lp_mapping {
    uint64_t key; /* Tells it from another file that is at the same place at another time. */
    uint64_t start, end, offset;
    uint64_t size, modified; /* Of the file, the second in ns. Both are 0 if it is gone. */
};

struct lp_code {
    uint64_t address;
    uint64_t mapping; /* The key of the mapping that holds it, or 0 if none was found. */
};

enum lp_fact {
    LP_COMMUNICATOR, /* Handle, hash of members, own rank, size, and the remote group's hash and
                        size. */
    LP_POSTED,       /* enum lp_mpi, communicator, peer or root, tag, bytes, request or 0. */
    LP_PREPARED,     /* The same, of a persistent request. */
    LP_RESTARTED,    /* Request. */
    LP_COMPLETED,    /* Request, source, tag, whether it was cancelled. */
    LP_ABANDONED,    /* Request. */
    LP_QUEUE,        /* Queue, device, whether it is out of order. Name: the device's. */
    LP_AFTER,        /* An event that the next command waits for. */
    LP_GEOMETRY, /* Of the next command: grid and workgroup, in x, y and z. Name: the kernel's. */
    LP_COMMAND,  /* enum lp_command, id, queue, event, bytes, whether the call blocks. */
    LP_RAN,      /* A command's id; when it was queued, started and ended, on the device's clock. */
    LP_ALLOCATED,  /* Handle, bytes, device. */
    LP_FREED,      /* Handle. */
    LP_USER_EVENT, /* An event that is no command's. */
    /* These two are MPI's again, and tell of operations that fell into a gap. */
    LP_MISSED, /* As LP_POSTED up to the tag, and then how many such operations there were. */
    LP_UNSEEN, /* As LP_POSTED, of a receive that is pending. For bytes: its place among those. */
};

/* What a collector of GPU work logs. Those before LP_GPU_ALLOCATED are one number each. Up to
 * LP_GPU_FREED they are about the call that they are in, and the rest may come from any thread. */
enum lp_gpu {
    LP_GPU_CORRELATION, /* The vendor's number for the call, which its work has too. */
    LP_GPU_STREAM,      /* A handle. */
    LP_GPU_STREAM_ID,   /* In place of that: the number by which the stream's work names it. */
    LP_GPU_EVENT,       /* A handle. */
    LP_GPU_START_EVENT, /* A handle that a launch records before its work. */
    LP_GPU_STOP_EVENT,  /* And one that it records after. */
    LP_GPU_FLAGS,       /* Of a stream that is created. */
    LP_GPU_CREATED,     /* The handle of that stream. */
    LP_GPU_CHOSEN,      /* The program's number for the device that it makes current. */
    LP_GPU_AWAITED,     /* The device that the call waits for. */
    LP_GPU_STATUS,      /* What the call returned, unless that was success. */
    LP_GPU_BYTES,       /* Of a collective. */
    LP_GPU_ALLOCATED,   /* Address, bytes, device. */
    LP_GPU_FREED,       /* Address. */
    LP_GPU_KERNEL,      /* A struct lp_gpu_kernel. */
    LP_GPU_COPY,        /* A struct lp_gpu_copy. */
    LP_GPU_FILL,        /* The same, without a source or a target. */
    LP_GPU_NAME,        /* An id. Name: that of the work which has this id, mangled or not. */
    LP_GPU_DEVICE,      /* A device. Name: its product's. */
    LP_GPU_STREAM_KIND, /* A stream of work, and 1 if it blocks, 2 if not, 3 if it is the null one.
                         */
    LP_GPU_STARTED,     /* 0. Name: the vendor's library and its version. */
    LP_GPU_FLUSHED,     /* The vendor has been asked for its records. 1 if for the last time. */
    LP_GPU_DROPPED,     /* How many more records the vendor has lost. */
    LP_GPU_PROBLEM,     /* 1 if nothing is recorded. Name: the cause and the remedy. */
    LP_GPU_THREAD,      /* The object of the start of a driver's thread. It needs no collector. */
};

/* Devices are numbered from 0. Any number but a time may be LP_GPU_UNKNOWN. */
#define LP_GPU_HOST (-1)
#define LP_GPU_UNKNOWN (-0x7fffffffffffffff - 1)

/* Times are CLOCK_BOOTTIME, or 0. Work whose stream is unknown is on that of its call. */
struct lp_gpu_kernel {
    int64_t start, end, correlation, name, device, stream, queue, graph, graph_node;
    int64_t grid_x, grid_y, grid_z; /* In work-items, not in groups. */
    int64_t workgroup_x, workgroup_y, workgroup_z;
    int64_t group_bytes, private_bytes;
};

struct lp_gpu_copy {
    int64_t start, end, correlation, name, device, stream, queue, graph, graph_node;
    int64_t bytes, source, target; /* Each end is a device, or LP_GPU_HOST. */
};

/* The pattern of an operation of MPI: which ranks it needs. */
enum lp_mpi {
    LP_MPI_SEND = 1,
    LP_MPI_SYNCHRONOUS_SEND,
    LP_MPI_RECEIVE,
    LP_MPI_PROBE,
    LP_MPI_ALL_TO_ALL,
    LP_MPI_FROM_ROOT,
    LP_MPI_TO_ROOT,
    LP_MPI_LOOSE
};

/* From LP_KERNEL on, they are work for a device. */
enum lp_command {
    LP_FINISH = 1,
    LP_AWAIT,
    LP_MARKER,
    LP_BARRIER,
    LP_KERNEL,
    LP_FILL,
    LP_DEVICE_TO_HOST,
    LP_HOST_TO_DEVICE,
    LP_DEVICE_TO_DEVICE,
    LP_MAP_OR_MIGRATE
};

enum lp_wait {
    LP_WAIT_SEMAPHORE,
    LP_WAIT_PYTHON_LOCK,
    LP_WAIT_GIL,
    LP_WAIT_MUTEX,
    LP_WAIT_RWLOCK,
    LP_WAIT_CONDITION,
    LP_WAIT_BARRIER,
    LP_WAIT_FUTEX,
    LP_WAIT_JOIN,
    LP_WAIT_CHILD,
    LP_WAIT_READ,
    LP_WAIT_WRITE,
    LP_WAIT_POLL,
    LP_WAIT_ACCEPT,
    LP_WAIT_OMP_BARRIER,
    LP_WAIT_OMP_TASKS,
    LP_WAIT_OMP_IDLE, /* A worker of libgomp has done its part of a region. */
    LP_WAIT_SIGNAL,
    LP_WAIT_SLEEP, /* Logged only if a signal cuts it short. */
    LP_WAIT_FILE_LOCK,
    LP_WAIT_ONCE,
};

/* An object is a 48-bit number in one of these spaces. The first three, LP_OPENMP and
 * LP_CONDITION belong to one process. */
enum lp_space {
    LP_ADDRESS, /* A lock, a condition variable or the like. */
    LP_THREAD_START,
    LP_THREAD_END,
    LP_PROCESS_START,
    LP_PROCESS_END,
    LP_KILL,
    LP_ANY_CHILD,
    LP_NAMED_SEMAPHORE,
    LP_PIPE,
    LP_SOCKET,
    LP_CONNECTION, /* One direction of a connected socket. */
    LP_OPENMP,
    LP_CONDITION,   /* What a condition variable announces, to those who need not wait for it. */
    LP_EVENTFD,     /* The kernel's id of one. */
    LP_SENT_SIGNAL, /* The sender's pid, and the signal's number in the low byte. */
    LP_FILE_LOCK,
    LP_SHARED_ADDRESS, /* A lock or the like in memory that forked processes share. */
};

/* What a number in LP_OPENMP is about. That is in the bits from 24 up, and an id is below. */
enum lp_omp {
    LP_OMP_FORK, /* The opening of a parallel region. */
    LP_OMP_NEWS,
    LP_OMP_CREATED,
    LP_OMP_FINISHED,
    LP_OMP_CHILDREN,
    LP_OMP_SHUTDOWN,
};

/* Bits above the 48 of an address. */
enum lp_flag {
    LP_AFTER_WAIT = 1, /* A wait on a condition variable took the mutex again. */
    LP_BROADCAST = 2,
    LP_GAVE_UP = 4, /* The mutex is too busy to be followed any further. */
};

enum lp_no_object { LP_TIMED_OUT, LP_DID_NOT_BLOCK, LP_UNKNOWN_CAUSE };

/* ROCTx's calls, in the order of its three tables. */
enum lp_marker_call {
    LP_roctxMarkA,
    LP_roctxRangePushA,
    LP_roctxRangePop,
    LP_roctxRangeStartA,
    LP_roctxRangeStop,
    LP_roctxGetThreadId,
    LP_roctxProfilerPause,
    LP_roctxProfilerResume,
    LP_roctxNameOsThread,
    LP_roctxNameHsaAgent,
    LP_roctxNameHipDevice,
    LP_roctxNameHipStream,
};

/* A range's key is below LP_KEY_FREE if it names a thread's stack of pushes. */
#define LP_KEY_FREE (1u << 30)   /* Started and stopped by id, on any threads. */
#define LP_KEY_OBJECT (1u << 31) /* Belongs to a Python object. */

#define LP_OBJECT(space, number) ((uint64_t)(space) << 48 | ((uint64_t)(number) & 0xffffffffffffu))
#define LP_ROOM 0x80000000000000u /* With a pipe or a socket: a poll found it writable. */
#define LP_OVER_BUDGET (-1)
#define LP_SIGNALS_IN_GAP 3 /* So many of the first on each object are kept, or none. */
#define LP_DATA_BYTES 15
#define LP_MAX_TEXT 16384
#define LP_MAX_FUNCTIONS (1 << 26)
#define LP_LONGEST_PAIR_INTERVAL (1 << 28)

/* The variables that a log keeps. Any other may hold a secret. The ranks go from the most telling
 * to the least, since a scheduler's number may count only the nodes. */
#define LP_RANK_VARIABLES                                                                          \
    "RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "MPI_RANK",    \
        "MPI_RANKID", "SLURM_PROCID", "MPI_LOCALRANKID", "PBS_NODENUM"
#define LP_SIZE_VARIABLES                                                                          \
    "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
#define LP_OTHER_VARIABLES                                                                         \
    "LOCAL_RANK", "SLURM_JOB_ID", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES",                       \
        "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"

/* A thread that is sampled by signal has a second file, with the same header but for this magic.
 * Each record is a slot and then its content, padded to whole slots. The slot's time is
 * CLOCK_BOOTTIME, and its payload is the size of the content. */
#define LP_STACKS_MAGIC "\x89LPSIG\r\n"
#define LP_STACKS_SUFFIX ".stacks.lplog"
#define LP_STACK_BYTES 65536
#define LP_STACK_BLOCK 128

enum lp_stack_record {
    LP_STACK_PADDING = 1,
    LP_STACK_MAPPING, /* The 8-byte number of a scan, a struct lp_mapping, and its path. */
    LP_STACK_COPY,    /* A struct lp_snapshot, cut after its last register, and the blocks. */
};

/* Writer and reader each keep LP_STACK_BYTES, at first zeros, in which a byte of the stack is at
 * its address modulo that size. A sample holds only the blocks of those that have changed. */
struct lp_snapshot {
    uint64_t period;         /* The ns in user mode that it stands for. */
    uint64_t address, stack; /* The instruction pointer and the stack pointer. */
    uint32_t size;           /* Of the copy, from the stack pointer up. */
    uint32_t scan;           /* It is explained by the mappings of the scans up to this one. */
    uint64_t register_count;
    uint64_t changed[8];    /* A bit for each block. */
    uint64_t registers[32]; /* By DWARF number. */
};

/* The launcher's file, which every process maps: what to record, and how much more may be. */
#define LP_CONTROL_FILE "control.lplog"
#define LP_CONTROL_MAGIC "\x89LPCTL\r\n"

enum lp_option {
    LP_EXACT = 1,
    LP_MARKERS_ONLY = 2,
    LP_START_PAUSED = 4,
    LP_CORE_TABLE = 8,
    LP_CONTROL_TABLE = 16,
    LP_NAME_TABLE = 32,
    LP_AVOID_TSC = 64,
    LP_NEWEST_ONLY = 128, /* Older records are removed, and what they cost is given back. */
};

/* What a recording does without, to keep within its budget. */
enum lp_coarseness {
    LP_FULL_DETAIL,
    LP_NO_CALLS, /* Calls of Python and of instrumented code. Samples name their time instead. */
};

struct lp_period {
    uint64_t delay, duration, repeat; /* A repeat of 0 has no end. */
};

struct lp_control {
    char magic[8];
    uint32_t version, options;
    int64_t budget;     /* Bytes of log that may still be written. */
    uint32_t lost_logs; /* Threads that could not create a file. */
    int32_t lost_errno; /* Why the latest of those could not, or a new program; as `stop_errno`. */
    uint64_t origin;    /* CLOCK_BOOTTIME at the launch, from which the periods count. */
    uint64_t first, last; /* The occurrences of `only_in` that are wanted, from 1. */
    uint32_t period_count;
    uint32_t sample_units; /* What samples by signal have written, in units of 64 bytes. */
    struct lp_period periods[16];
    uint32_t launcher;      /* Its pid. */
    uint32_t sample_period; /* The ns of CPU time between samples by signal, or 0 for none. */
    char only_in[568];
    /* Globs, each after a letter and before a NUL: M and F include modules and functions, and m
     * and f exclude them. */
    char filters[2880];
    /* pace.h explains the rest. Times are CLOCK_BOOTTIME, or 0 for not yet. Sizes are in bytes of
     * the package. The first 64 bytes change seldom, as every probe reads them. */
    uint64_t calls_until, markers_until; /* All of those were kept until then. */
    uint64_t gap_from, gap_until;        /* The latest gap between windows. */
    uint32_t coarseness;                 /* An enum lp_coarseness. It only rises. */
    uint32_t keeps_waits;                /* No gap begins while so many profilers need all calls. */
    int64_t limit;                       /* Recording stops once so much is spent. */
    int64_t calls_share;                 /* Calls stop at so much. 0 is never. */
    int64_t paced_share; /* For waits, signals and states. With 0 they have no windows. */
    int64_t paced_free;  /* So much of that comes before the first gap. */
    uint64_t free_until; /* When that was used up. */
    int64_t spent, paced, sampled, in_window;
    uint64_t dropped_markers;
    int64_t clock_lead; /* How far the launcher's time namespace puts CLOCK_BOOTTIME ahead. */
    uint64_t lost_time; /* When the first of the `lost_logs` was lost. */
    /* What libraries' imports have spent. Up to their share, that is no part of `calls_share`. */
    int64_t in_imports, imports_share;
    /* How far CLOCK_REALTIME is ahead of CLOCK_BOOTTIME. It is 0 until a process has used MPI. */
    int64_t wall_lead;
    uint64_t messages_until; /* All of those were kept until then. */
    uint64_t gap_cut_at;     /* When a gap last ended before its time. */
    uint64_t held_until;     /* When a window was last held open. */
    char unused[8];
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");
_Static_assert(sizeof(struct lp_header) == 128, "the header is part of the format");
_Static_assert(sizeof(struct lp_slot) == 16, "the slot is part of the format");
_Static_assert(sizeof(struct lp_control) == 4096, "the control page is part of the format");
