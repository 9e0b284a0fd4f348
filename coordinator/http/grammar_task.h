/* Compiles a request's grammar off the event loop. Grammars have a thread of their own, so that one
 * neither waits behind a long prompt nor holds up a request that has none. */
#ifndef COORDINATOR_HTTP_GRAMMAR_TASK_H
#define COORDINATOR_HTTP_GRAMMAR_TASK_H

#include "coordinator/api/request.h"
#include "coordinator/engine/background.h"

/* `error` is NULL if the request now has its grammar. */
typedef void grammar_listener(void *context, const struct api_error *error);

/* Calls the listener once, on the loop. Nothing else may touch the request until then. The
 * task's owner, for background_withdraw(), is `context`. */
void compile_on_thread(struct background *thread, struct api_request *request,
                       grammar_listener *listener, void *context);

#endif
