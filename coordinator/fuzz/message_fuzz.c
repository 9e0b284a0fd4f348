/* The control channel's decoder: whatever it accepts could have been sent, and means the same then.
 */
#include <stdlib.h>
#include <string.h>

#include "base/fuzz/fuzz.h"
#include "proto/message.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct message message;
    if (failed(message_decode(data, size, &message)))
        return 0;
    uint8_t *bytes[2];
    size_t lengths[2];
    INVARIANT(!failed(message_encode(&message, &bytes[0], &lengths[0])));
    message_free(&message);
    INVARIANT(!failed(message_decode(bytes[0], lengths[0], &message)));
    INVARIANT(!failed(message_encode(&message, &bytes[1], &lengths[1])));
    message_free(&message);
    INVARIANT(lengths[0] == lengths[1] && memcmp(bytes[0], bytes[1], lengths[0]) == 0);
    free(bytes[0]);
    free(bytes[1]);
    return 0;
}
