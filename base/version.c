#include "base/version.h"

#include <stdio.h>

#include "base/commit_stamp.h"

const char *lockstep_commit(void) {
    return &COMMIT_STAMP != NULL ? COMMIT_STAMP.commit : "unknown";
}

struct version_text spell_version(void) {
    struct version_text version;
    snprintf(version.text, sizeof version.text, LOCKSTEP_VERSION " (commit %s)", lockstep_commit());
    return version;
}
