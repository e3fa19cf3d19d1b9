/* A thread's stack of watched functions changes only when one of them begins or ends, and the hooks
 * hear of that. So a thread samples itself, without a signal or another thread: at its first event
 * after a tick, it logs the stack that it has had since the event before. However long it has been
 * blocked or held the GIL, that was its stack at the tick.
 *
 * Ticks of the thread's CPU time sample what it runs, and ticks of the clock sample its blocks. */
#include "python/stacks.h"

#include <time.h>

#include "log/direct.h"
#include "log/table.h"

enum { MOST_FRAMES = 256, SAMPLES_PER_DOUBLING = 1 << 14, LONG_PERIODS = 16 };

/* Each distinct stack is logged once, as its innermost frame on top of its callers' stack. */
struct known_stack {
    struct lp_python_frame frame;
    uint32_t id;
};

static struct table known;
static const struct table_shape shape = {sizeof(struct lp_python_frame), sizeof(struct known_stack),
                                         256};

static uint32_t on_top_of(uint32_t callers, uint32_t function, uint32_t line)
{
    static const struct lp_session *logged_in;
    if (logged_in != lp_session()) {
        logged_in = lp_session();
        free(known.slots);
        known = (struct table){0};
    }
    if (known.used >= LP_MAX_PYTHON_STACKS || !make_room_in(&known, shape))
        return callers;
    struct lp_python_frame frame = {callers, function, line};
    struct known_stack *slot = slot_in(&known, shape, &frame);
    if (!slot->id) {
        *slot = (struct known_stack){frame, (uint32_t)++known.used};
        lp_append_text(LP_PYTHON_FRAME, slot->id, (const char *)&frame, sizeof frame);
    }
    return slot->id;
}

/* From the innermost. A function that is not watched may have come and gone unheard, unless a
 * watched one is running within it. */
static size_t read_frames(struct stack_top top, struct lp_python_frame *frames)
{
    size_t count = 0;
    if (top.callee)
        frames[count++] = (struct lp_python_frame){.function = top.callee};
    PyObject *frame = Py_XNewRef(top.frame ? top.frame : (PyObject *)PyEval_GetFrame());
    for (bool is_new = top.lacks_innermost; frame && frame != Py_None && count < MOST_FRAMES;
         is_new = false) {
        PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
        struct function *function = is_new ? NULL : known_function(code);
        if (function && (count ? LP_GET(function->calls.id) : is_watched_function(function))) {
            int line = count ? PyFrame_GetLineNumber((PyFrameObject *)frame) : 0;
            frames[count++] = (struct lp_python_frame){0, LP_GET(function->calls.id),
                                                       line > 0 ? (uint32_t)line : 0};
        }
        Py_DECREF(code);
        PyObject *caller = attribute(frame, "f_back");
        Py_DECREF(frame);
        frame = caller;
    }
    Py_XDECREF(frame);
    return count;
}

/* The interpreter makes objects for frames as they are read, which must set off no collection. */
static uint32_t id_of_stack(struct stack_top top)
{
    static struct lp_python_frame frames[MOST_FRAMES];
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    bool collects = PyGC_Disable();
    size_t count = read_frames(top, frames);
    if (collects)
        PyGC_Enable();
    PyErr_Restore(type, exception, traceback);
    uint32_t stack = 0;
    while (count--)
        stack = on_top_of(stack, frames[count].function, frames[count].line);
    return stack;
}

static __thread struct sampler {
    const struct lp_session *session;
    uint64_t last_event, look_at;  /* In the log's clock. No tick comes before the second. */
    uint64_t clock_tick, cpu_tick; /* The next of each, in ns. */
    uint32_t samples;
    bool was_tracing;
} sampler;

static uint64_t random_below(uint64_t limit)
{
    uint64_t now = lp_now();
    return lp_hash(&now, sizeof now, limit) % limit;
}

/* Returns how many ticks have passed. Their spacing varies, so as not to keep step with a loop. */
static uint64_t pass_ticks(uint64_t *tick, uint64_t now, uint64_t period)
{
    if (now < *tick)
        return 0;
    uint64_t count = (now - *tick) / period;
    for (*tick += count * period; *tick <= now; count++)
        *tick += period / 2 + random_below(period);
    return count;
}

/* A thread that was there when calls were given up has had its stack since then. It is not known
 * for how much of that time it ran, so it gets the most samples that it could have. */
static uint64_t begin_sampling(struct sampler *own, const struct lp_session *session, uint64_t time,
                               uint64_t cpu)
{
    uint64_t since = session->shared->calls_until;
    uint64_t ran = time - since < cpu ? time - since : cpu;
    *own = (struct sampler){
        .session = session,
        .clock_tick = time - ran + random_below(LP_PYTHON_PERIOD),
        .cpu_tick = cpu - ran + random_below(LP_PYTHON_PERIOD),
    };
    return time - since;
}

LP_COLD static void look(struct sampler *own, const struct lp_session *session,
                         struct stack_top top, uint64_t now)
{
    const struct lp_header *header = &session->header;
    uint64_t time = lp_boottime(), cpu = lp_direct_clock(CLOCK_THREAD_CPUTIME_ID);
    double ns_per_tick = (double)(time - header->image) / (double)(now - header->first_tick);
    uint64_t length = own->session == session
                          ? (uint64_t)((double)(now - own->last_event) * ns_per_tick)
                          : begin_sampling(own, session, time, cpu);
    /* So a thread's samples grow only with the logarithm of its time. */
    uint64_t doublings = lp_has_windows() ? 0 : own->samples / SAMPLES_PER_DOUBLING;
    uint64_t period = (uint64_t)LP_PYTHON_PERIOD << doublings;
    uint64_t count = pass_ticks(&own->cpu_tick, cpu, period);
    /* A stretch that ends in a pause may have begun before it, or have lasted through a window. */
    bool is_wanted = own->was_tracing || length > LONG_PERIODS * period;
    is_wanted |= own->was_tracing = lp_tracing();
    if ((pass_ticks(&own->clock_tick, time, period) || count) && is_wanted) {
        uint64_t payload = doublings << 48 | (count < 1 << 24 ? count : (1 << 24) - 1) << 24;
        lp_append_data(now, LP_PYTHON_STACK, payload | id_of_stack(top), &length, sizeof length);
        own->samples += doublings < LP_MOST_DOUBLINGS;
    }
    uint64_t to_clock = own->clock_tick - time, to_cpu = own->cpu_tick - cpu;
    own->look_at = now + (uint64_t)((double)(to_clock < to_cpu ? to_clock : to_cpu) / ns_per_tick);
}

void sample_stack(struct stack_top top)
{
    struct sampler *own = &sampler;
    uint64_t now = lp_now();
    const struct lp_session *session = lp_session();
    if (session && (now >= own->look_at || own->session != session))
        look(own, session, top, now);
    own->last_event = now;
}
