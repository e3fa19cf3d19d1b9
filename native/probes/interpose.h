/* Standing in for a libc function: ours has its name, and calls the next definition. */
#pragma once

#undef _FORTIFY_SOURCE /* It would define some of the same functions inline. */

#include <dlfcn.h>

#include "log/log.h"

/* Looked up on first use, because other libraries' constructors may run before ours. */
#define REAL(name)                                                                                 \
    __extension__({                                                                                \
        static void *cached;                                                                       \
        void *found = __atomic_load_n(&cached, __ATOMIC_RELAXED);                                  \
        if (!found)                                                                                \
            __atomic_store_n(&cached, found = dlsym(RTLD_NEXT, #name), __ATOMIC_RELAXED);          \
        (__typeof__(&name))found;                                                                  \
    })
