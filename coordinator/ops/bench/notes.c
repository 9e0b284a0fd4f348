#include "coordinator/ops/bench/notes.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "coordinator/ops/bench/measure.h"
#include "coordinator/ops/bench/projection.h"

__attribute__((format(printf, 2, 3))) static void note(struct notes *notes, const char *format,
                                                       ...) {
    INVARIANT(notes->count < MAX_NOTES);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(notes->texts[notes->count++], NOTE_BYTES, format, arguments);
    va_end(arguments);
}

static void note_disturbances(const struct bench_results *results, struct notes *notes) {
    const struct bench_subject *subject = &results->subject;
    if (subject->ranks < subject->ranks_wanted)
        note(notes, "The group had only %d of its %d ranks.", subject->ranks,
             subject->ranks_wanted);
    if (results->recoveries > 0)
        note(notes,
             "The group failed and formed again during the benchmark (recoveries: %" PRIu64
             "), which spoils its figures. The log gives the cause.",
             results->recoveries);
    if (results->met_other_requests)
        note(notes, "The server answered other requests meanwhile. They lower these rates, and "
                    "their steps and drafts are counted too.");
    for (int32_t i = 0; i < results->decode_count; i++) {
        if (results->decode[i].was_staggered) {
            note(notes,
                 "Of %d streams, some ended before others began, so fewer ran at once. Raise "
                 "--parallel or --reply-tokens.",
                 results->decode[i].streams);
            break;
        }
    }
}

static void note_omissions(const struct bench_results *results, struct notes *notes) {
    const int32_t *omitted_from = results->omitted_from;
    if (omitted_from[OMITTED_FOR_TIME] > 0)
        note(notes,
             "Prompts of %d tokens or more were left out, since one would take over %d s. Ask for "
             "them with --prompts.",
             omitted_from[OMITTED_FOR_TIME], LONGEST_DEFAULT_PROMPT_S);
    if (omitted_from[OMITTED_FOR_CONTEXT] > 0)
        note(notes, "Prompts of %d tokens or more were left out, since the context is %d.",
             omitted_from[OMITTED_FOR_CONTEXT], results->subject.context);
}

static void note_projection(const struct bench_subject *subject, struct notes *notes) {
    if (!projects_anything(projection_for(subject))) {
        if (subject->has_real_shape && subject->ranks > 1)
            note(notes, "There is no projection yet for this precision.");
        return;
    }
    note(notes,
         "The projection is no measurement. It was worked out for %d DGX Sparks from runs on "
         "another GPU, with NVFP4 experts%s. Its prefill is a step of 8192 rows at position 24576. "
         "Its stream is at position 32768 with one-shot gathers, and keeps 75%% of its drafts.",
         subject->ranks, subject->url != NULL ? " and the default --precision" : "");
}

void list_notes(const struct bench_results *results, struct notes *notes) {
    const struct bench_subject *subject = &results->subject;
    notes->count = 0;
    note_disturbances(results, notes);
    if (subject->has_random_weights)
        note(notes, "The weights are random, with NVFP4 experts and bf16 elsewhere.%s",
             subject->drafts > 0
                 ? " Draft acceptance means nothing with them, and it sways the decode rates. Give "
                   "--drafts 0 for rates that do not depend on it."
                 : "");
    note_omissions(results, notes);
    note_projection(subject, notes);
    if (results->profiles[STEP_PROMPT].steps[0] > 0)
        note(notes,
             "A profiled step waits for the device after every launch, and has no CUDA graph, "
             "overlap or prefetch. It is slower than an ordinary step: brief kernels and the host "
             "look dearer than they are, and links show time that would be hidden. A link's time "
             "includes waiting for the slowest rank.");
}
