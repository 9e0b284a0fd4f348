/* One entry of `tools` can stand for a whole family that the client runs: a browser's or a
 * computer's. Each member is offered to the model as a tool in the family's namespace. */
#ifndef COORDINATOR_API_ANTHROPIC_TOOLSETS_H
#define COORDINATOR_API_ANTHROPIC_TOOLSETS_H

#include "coordinator/api/fields.h"
#include "coordinator/text/chat/conversation.h"

bool is_client_toolset(const char *type);

/* Adds the members that the entry's `configs` leave enabled. */
struct status add_client_toolset(struct fields *entry, struct conversation *conversation);

#endif
