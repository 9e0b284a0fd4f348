/* Once a chat has been read, each of its attachments becomes an image, or a line that says why it
 * was left out. Only what the user has just sent is refused instead, since the rest of the history
 * comes back with every turn. */
#ifndef COORDINATOR_API_ATTACHMENTS_H
#define COORDINATOR_API_ATTACHMENTS_H

#include "coordinator/api/request.h"

enum { MAX_REQUEST_IMAGES = 1024, MAX_REQUEST_MEGAPIXELS = 2500 };

/* If the images alone pass the body's `token_limit`, this stops, and marks the prompt as cut. */
struct status read_attachments(struct fields *body, struct api_request *request);

#endif
