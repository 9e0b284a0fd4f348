/* A cluster's coordinator and workers share one secret, a CURVE key pair that both ends use. */
#ifndef PROTO_CLUSTER_KEY_H
#define PROTO_CLUSTER_KEY_H

#include "base/status.h"

enum { KEY_TEXT_BYTES = 41 };

/* The keys are written in Z85. Empty texts mean that there is no key. */
struct cluster_key {
    char secret[KEY_TEXT_BYTES], public[KEY_TEXT_BYTES];
};

/* Writes a new key to a new file that only its owner can read. A failure leaves no file. */
struct status cluster_key_create(const char *path);

/* `path` may be NULL if the control channel's `endpoint` is on loopback. */
struct status cluster_key_read(const char *path, const char *endpoint, struct cluster_key *key);

#endif
