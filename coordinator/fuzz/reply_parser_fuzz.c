/* The first byte holds the options, and the rest is a reply. Whole or a byte at a time, it gives
 * the same parts. */
#include "base/fuzz/fuzz.h"
#include "base/status.h"
#include "coordinator/text/chat/parser_testing.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    unsigned options = data[0] ^ '@';
    const char *reply = (const char *)data + 1;
    struct buffer whole = describe_reply(options, reply, size - 1, 0, SIZE_MAX);
    struct buffer bytewise = describe_reply(options, reply, size - 1, 0, 1);
    INVARIANT(buffer_equals(&whole, &bytewise));
    buffer_free(&whole);
    buffer_free(&bytewise);
    return 0;
}
