#ifndef COORDINATOR_API_TOOL_SCHEMA_H
#define COORDINATOR_API_TOOL_SCHEMA_H

#include <jansson.h>

#include "coordinator/text/chat/conversation.h"

/* Adds the properties of a JSON schema to the tool, each with the types that it may take. What is
 * not understood allows any type. `schema` is part of its definition, or NULL. */
void add_parameters(const json_t *schema, struct tool *tool);

#endif
