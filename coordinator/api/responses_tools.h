#ifndef COORDINATOR_API_RESPONSES_TOOLS_H
#define COORDINATOR_API_RESPONSES_TOOLS_H

#include "coordinator/api/fields.h"
#include "coordinator/text/chat/conversation.h"

/* Adds the object's `tools`. With a `search_result`, they are those that a tool_search has found.
 */
struct status read_responses_tools(struct fields *fields, struct conversation *conversation,
                                   struct chat_message *search_result);

/* The model knows the client's search for tools by this name. */
#define SEARCH_TOOL_NAME "tool_search"

#endif
