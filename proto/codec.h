/* The codec converts between the messages' plain structs and protobuf-c's. generator/ writes it
 * from the tags in those structs. This header has its entry points and the helpers that it calls.
 */
#ifndef PROTO_CODEC_H
#define PROTO_CODEC_H

#include "base/alloc.h"
#include "base/buffer.h"
#include "proto/message.h"
#include "proto/messages.pb-c.h"

/* The envelope borrows from `message`, and from blocks whose addresses are appended to `blocks`.
 * The caller frees each of those. */
void codec_put_body(const struct message *message, Wire__Envelope *envelope, struct buffer *blocks);

/* Returns false if the body is of no known kind. Otherwise `status` says whether every field is
 * within its range, and `message`, which starts zeroed, needs message_free() either way. */
bool codec_take_body(const Wire__Envelope *envelope, struct message *message,
                     struct status *status);

#define CAPACITY(array) (sizeof(array) / sizeof *(array))

static inline void *new_block(struct buffer *blocks, size_t count, size_t item_bytes) {
    void *block = allocate(count, item_bytes);
    buffer_append(blocks, (const char *)&block, sizeof block);
    return block;
}

static inline void *new_message(struct buffer *blocks, const ProtobufCMessageDescriptor *type) {
    void *message = new_block(blocks, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

/* A double holds every bound exactly, and NaN is outside every range. */
static inline struct status check_range(const char *name, double value, double least, double most) {
    if (value >= least && value <= most)
        return status_ok();
    return status_error(STATUS_INVALID, "%s is %.15g, outside %.15g to %.15g", name, value, least,
                        most);
}

#define check_length(name, length, least, most)                                                    \
    check_range("the number of " name, length, least, most)

static inline struct status check_count(const char *name, size_t count, size_t expected) {
    if (count == expected)
        return status_ok();
    return status_error(STATUS_INVALID, "%zu %s where there must be %zu", count, name, expected);
}

static inline struct status within_item(struct status status, const char *name, size_t index) {
    return failed(status) ? status_within(status, "%s %zu", name, index) : status_ok();
}

static inline struct status take_string(const char *name, const char *text, char *out,
                                        size_t capacity) {
    if (memccpy(out, text, '\0', capacity) != NULL)
        return status_ok();
    return status_error(STATUS_INVALID, "%s is longer than %zu bytes", name, capacity - 1);
}

/* Returns their length, which the caller has checked. */
static inline int32_t take_bytes(ProtobufCBinaryData bytes, uint8_t *out) {
    if (bytes.len > 0)
        memcpy(out, bytes.data, bytes.len);
    return (int32_t)bytes.len;
}

#endif
