/* The commit is written in one place of a program, which has a fixed size. Programs that were built
 * from the same code at two commits therefore differ in these bytes alone. */
#ifndef BASE_COMMIT_STAMP_H
#define BASE_COMMIT_STAMP_H

#include "base/version.h"

struct commit_stamp {
    char label[16]; /* The label tells the stamp from any other bytes of the program's file. */
    char commit[COMMIT_BYTES];
};

/* The build generates the definition. Without it, the address is NULL. */
extern const struct commit_stamp COMMIT_STAMP __attribute__((weak));

#endif
