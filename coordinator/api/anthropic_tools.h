/* Anthropic defines some tools that the client runs. A request gives only their type and name,
 * since Claude was trained on them, so this server must describe them to its own model. */
#ifndef COORDINATOR_API_ANTHROPIC_TOOLS_H
#define COORDINATOR_API_ANTHROPIC_TOOLS_H

#include <jansson.h>

/* Returns a new object with `description` and `parameters` for an entry of `tools`, or NULL if its
 * type is not one of these. */
json_t *describe_client_tool(const json_t *entry);

#endif
