/* What --model names on this node: a folder, or else OWNER/NAME[@REVISION] in the Hugging Face
 * cache. Nothing is downloaded. */
#ifndef PROTO_MODEL_MODEL_FOLDER_H
#define PROTO_MODEL_MODEL_FOLDER_H

#include <linux/limits.h>

#include "base/status.h"

struct model_folder {
    char dir[PATH_MAX];      /* absolute */
    char name[NAME_MAX + 1]; /* OWNER/NAME, or the folder's own */
};

struct status model_folder_find(const char *given, struct model_folder *folder);

#endif
