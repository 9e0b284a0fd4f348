/* The envelope holds the epoch and one body, whose field tells the message's kind. */
#include "proto/message.h"

#include "proto/codec.h"
#include "proto/message_check.h"

struct status message_encode(const struct message *message, uint8_t **bytes, size_t *length) {
    struct buffer blocks = {0};
    Wire__Envelope envelope = WIRE__ENVELOPE__INIT;
    envelope.epoch = message->epoch;
    codec_put_body(message, &envelope, &blocks);

    *length = wire__envelope__get_packed_size(&envelope);
    *bytes = *length <= MAX_MESSAGE_BYTES ? allocate(*length, 1) : NULL;
    if (*bytes != NULL)
        wire__envelope__pack(&envelope, *bytes);
    for (size_t i = 0; i < blocks.length / sizeof(void *); i++)
        free(((void **)blocks.bytes)[i]);
    buffer_free(&blocks);
    if (*bytes == NULL)
        return status_error(STATUS_EXHAUSTED, "a %s of %zu bytes is over the limit of %d",
                            message_kind_name(message->kind), *length, MAX_MESSAGE_BYTES);
    return status_ok();
}

static struct status open_envelope(const Wire__Envelope *envelope, struct message *message) {
    struct status status;
    if (!codec_take_body(envelope, message, &status))
        return status_error(STATUS_INVALID, "malformed message: it is of no known kind");
    message->epoch = envelope->epoch;
    if (!failed(status))
        status = message_check(message);
    if (failed(status))
        message_free(message);
    return status_within(status, "malformed %s message", message_kind_name(message->kind));
}

struct status message_decode(const uint8_t *bytes, size_t length, struct message *message) {
    memset(message, 0, sizeof *message);
    if (length > MAX_MESSAGE_BYTES)
        return status_error(STATUS_INVALID, "malformed message: %zu bytes, over the limit of %d",
                            length, MAX_MESSAGE_BYTES);
    Wire__Envelope *envelope = wire__envelope__unpack(NULL, length, bytes);
    if (envelope == NULL)
        return status_error(STATUS_INVALID, "malformed message: its %zu bytes do not parse",
                            length);
    struct status status = open_envelope(envelope, message);
    wire__envelope__free_unpacked(envelope, NULL);
    return status;
}
