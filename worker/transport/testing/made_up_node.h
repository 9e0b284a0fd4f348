/* Tests write a node's system files under $TEST_TMPDIR with these functions. */
#ifndef WORKER_TRANSPORT_TESTING_MADE_UP_NODE_H
#define WORKER_TRANSPORT_TESTING_MADE_UP_NODE_H

#include "worker/transport/nccl/nccl_settings.h"

/* Chooses the tree that later files go into, and gives its root, which lasts until the next call.
 */
const char *made_up_root(const char *name);

/* Writes a line to the file whose path `format` gives, and makes its folders. */
__attribute__((format(printf, 2, 3))) void made_up_file(const char *text, const char *format, ...);

/* Writes and reads a Spark's four RoCE devices, with up to two cables in use. Its tree becomes the
 * chosen one. */
struct nccl_site made_up_spark(int32_t cables, int32_t ranks);

#endif
