/* Reads the fields that constrain a reply's text, and compiles them along with the tools. */
#ifndef COORDINATOR_API_CONSTRAINT_FIELDS_H
#define COORDINATOR_API_CONSTRAINT_FIELDS_H

#include "coordinator/api/request.h"

/* Takes every client's way to ask for a format, on any route. */
struct status read_output_format(struct fields *body, struct api_request *request);

/* Whether the request, once it has been read, needs compile_grammar() before it is submitted. */
bool needs_grammar(const struct api_request *request);

/* This may take seconds, and only the thread that owns the model's grammar compiler may call it.
 * After a failure, `*culprit` is the field at fault. */
struct status compile_grammar(struct api_request *request, const char **culprit);

#endif
