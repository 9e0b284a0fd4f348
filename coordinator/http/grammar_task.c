#include "coordinator/http/grammar_task.h"

#include "base/alloc.h"
#include "coordinator/api/constraint_fields.h"
#include "coordinator/http/exchange.h"

struct grammar_task {
    struct api_request *request;
    grammar_listener *listener;
    void *context;
    struct status status;
    const char *culprit;
};

static void compile(void *context) {
    struct grammar_task *task = context;
    task->status = compile_grammar(task->request, &task->culprit);
}

static void report(void *context, bool ran) {
    struct grammar_task *task = context;
    struct api_error busy = {.status = HTTP_TOO_MANY_REQUESTS,
                             .message = "too many grammars wait to be compiled; try again later"};
    struct api_error refusal = {.status = task->status.code == STATUS_IO ? HTTP_INTERNAL
                                                                         : HTTP_BADREQUEST,
                                .message = task->status.message,
                                .param = task->culprit};
    task->listener(task->context, !ran ? &busy : failed(task->status) ? &refusal : NULL);
    free(task);
}

void compile_on_thread(struct background *thread, struct api_request *request,
                       grammar_listener *listener, void *context) {
    struct grammar_task *task = allocate(1, sizeof *task);
    *task = (struct grammar_task){.request = request, .listener = listener, .context = context};
    if (!background_add(thread, (struct task){compile, report, task, context}))
        report(task, false);
}
