#include "coordinator/ops/bench/facts.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/version.h"
#include "coordinator/ops/spelling.h"

__attribute__((format(printf, 3, 4))) static void add_fact(struct facts *facts, const char *name,
                                                           const char *format, ...) {
    INVARIANT(facts->count < MAX_FACTS);
    struct fact *fact = &facts->items[facts->count++];
    snprintf(fact->name, sizeof fact->name, "%s", name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fact->text, sizeof fact->text, format, arguments);
    va_end(arguments);
}

void list_facts(const struct bench_results *results, struct facts *facts) {
    const struct bench_subject *subject = &results->subject;
    facts->count = 0;
    if (subject->url != NULL) {
        add_fact(facts, "model", "%s, with a context of %d", subject->model, subject->context);
        add_fact(facts, "server", "%s, which runs %s (commit %s)", subject->url,
                 subject->server_version, subject->server_commit);
    } else {
        add_fact(facts, "model", "%s%s, with %d %s and a context of %d",
                 subject->has_random_weights ? "random weights in the shape of " : "",
                 subject->model, subject->layers, subject->layers > 1 ? "layers" : "layer",
                 subject->context);
        add_fact(facts, "flags", "--chunk %d --drafts %d --dense %s --kv-cache %s --activations %s",
                 subject->chunk, subject->drafts,
                 precision_word(&subject->precision, SETTING_DENSE),
                 precision_word(&subject->precision, SETTING_KV_CACHE),
                 precision_word(&subject->precision, SETTING_ACTIVATIONS));
    }
    for (int32_t rank = 0; rank < subject->ranks; rank++) {
        const struct rank_description *worker = &subject->workers[rank];
        char name[16];
        snprintf(name, sizeof name, "rank %c", '0' + rank);
        add_fact(facts, name, "%s%s%s", worker->host, worker->device[0] != '\0' ? ", " : "",
                 worker->device);
    }
    add_fact(facts, "measured", "%s by lockstep %s",
             spell_date(results->date, DATE_FOR_PEOPLE).text, spell_version().text);
}
