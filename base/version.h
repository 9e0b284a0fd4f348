/* The release and the commit that a program was built from. */
#ifndef BASE_VERSION_H
#define BASE_VERSION_H

#define LOCKSTEP_VERSION "0.1.0"

enum { COMMIT_BYTES = 32 };

/* Returns 12 hexadecimal digits, followed by "-dirty" if a tracked file had been changed. It
 * returns "unknown" if the sources did not say, and in any program that does not link
 * //base:commit_stamp. Tests leave that out, so that a new commit does not link them again. */
const char *lockstep_commit(void);

/* Returns the text that follows a program's name in --version and in its log, such as
 * "0.1.0 (commit 0123456789ab)". */
struct version_text {
    char text[2 * COMMIT_BYTES];
} spell_version(void);

#endif
