/* grammar.c compiles a grammar in a process, and matcher.c moves matchers there. */
#ifndef COORDINATOR_TEXT_GRAMMAR_STATE_H
#define COORDINATOR_TEXT_GRAMMAR_STATE_H

#include "coordinator/text/grammar/bounded_process.h"
#include "coordinator/text/grammar/grammar.h"
#include "coordinator/text/grammar/library_calls.h"

enum { NO_PROCESS = -1 };

struct grammar_compiler {
    struct grammar_library library;
    int32_t reasoning_end;

    /* These belong to the thread that compiles. */
    struct launcher launcher;
    int socket; /* of the process that checks and compiles, or NO_PROCESS */

    /* These belong to the thread that moves matchers. */
    int64_t step_began_us;
    int64_t patience_us; /* for a whole step */
    int64_t waited_us;   /* in this step */
};

struct grammar {
    struct grammar_compiler *compiler;
    int socket;         /* NO_PROCESS once the process is lost */
    struct status loss; /* says why it was */
    size_t process_bytes;
    int64_t checked_tokens, waited_us;     /* by all its matchers, since it was compiled */
    int64_t step_began_us, step_waited_us; /* of the last step that waited for it */
    bool after_reasoning;
    int32_t users;            /* the owner and the matchers that have not been freed */
    struct matcher *matchers; /* all that were made, which last as long as the grammar */
    struct matcher *awaited;  /* whose mask the process has been asked for, or NULL */
};

#endif
