/* This finds what a JSON schema's $ref points to, inside the same document. */
#ifndef COORDINATOR_TEXT_CHAT_SCHEMA_REFERENCE_H
#define COORDINATOR_TEXT_CHAT_SCHEMA_REFERENCE_H

#include <jansson.h>
#include <stdint.h>

/* `reference` is a JSON pointer or an anchor after a "#", an $id, or both. Returns NULL if `root`
 * holds no such schema. Each value that is searched costs one of `*budget`, which ends the search.
 */
const json_t *resolve_reference(const json_t *root, const char *reference, int64_t *budget);

#endif
