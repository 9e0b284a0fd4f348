#include "coordinator/ops/bench/burst.h"

#include "base/clock.h"

void burst_note_sent(struct burst *burst) {
    burst->sent_us = monotonic_us();
}

void burst_note_token(struct burst *burst, int32_t stream) {
    burst->last_token_us = monotonic_us();
    if (burst->begun_streams == 0)
        burst->first_token_us = burst->last_token_us;
    burst->begun_streams += burst->tokens[stream] == 0;
    if (++burst->tokens[stream] == burst->reply_tokens && burst->begun_streams < burst->streams)
        burst->was_staggered = true;
}

struct status burst_check_complete(const struct burst *burst) {
    for (int32_t stream = 0; stream < burst->streams; stream++)
        if (burst->tokens[stream] != burst->reply_tokens)
            return status_error(STATUS_IO, "a reply ended after %d of its %d tokens",
                                burst->tokens[stream], burst->reply_tokens);
    return status_ok();
}
