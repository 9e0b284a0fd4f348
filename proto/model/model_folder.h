/* On each node, --model names a folder, or else OWNER/NAME[@REVISION] in the Hugging Face cache.
 * Nothing is downloaded. */
#ifndef PROTO_MODEL_MODEL_FOLDER_H
#define PROTO_MODEL_MODEL_FOLDER_H

#include <linux/limits.h>

#include "base/status.h"

struct model_folder {
    char dir[PATH_MAX];      /* The path is absolute. */
    char name[NAME_MAX + 1]; /* The name is OWNER/NAME, or the folder's own. */
};

struct status model_folder_find(const char *given, struct model_folder *folder);

#endif
