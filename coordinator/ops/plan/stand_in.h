#ifndef COORDINATOR_OPS_PLAN_STAND_IN_H
#define COORDINATOR_OPS_PLAN_STAND_IN_H

#include <stdbool.h>

/* Returns whether the folder holds no weights to speak of: its safetensors files, if it has any,
 * are headers followed by holes. Nobody means to serve such a folder. */
bool is_stand_in(const char *model_dir);

#endif
