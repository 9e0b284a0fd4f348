#include "worker/transport/oneshot/verbs_library.h"

#include <dlfcn.h>

struct status verbs_library_load(struct verbs_library *verbs) {
    void *library = dlopen("libibverbs.so.1", RTLD_NOW);
    if (!library)
        return status_error(STATUS_UNSUPPORTED,
                            "libibverbs is missing; install libibverbs1 and ibverbs-providers (%s)",
                            dlerror());
#define RESOLVE(name)                                                                              \
    verbs->name = dlsym(library, "ibv_" #name);                                                    \
    if (!verbs->name)                                                                              \
        return status_error(STATUS_UNSUPPORTED, "libibverbs.so.1 is too old: it lacks "            \
                                                "ibv_" #name);
    VERBS_FUNCTIONS(RESOLVE)
    return status_ok();
}
