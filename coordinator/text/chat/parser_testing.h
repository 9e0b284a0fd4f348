/* This runs the reply parser for its tests and its fuzzer. The tools are the freeform `patch`, and
 * f(text: string, count: integer, note: string or null, kind, value), whose `value` is a string if
 * `kind` is "a", and an integer if it is 1. */
#ifndef COORDINATOR_TEXT_CHAT_PARSER_TESTING_H
#define COORDINATOR_TEXT_CHAT_PARSER_TESTING_H

#include "base/buffer.h"

enum sample_option {
    SAMPLE_CUT_OFF = 1 << 0,
    SAMPLE_NO_REASONING = 1 << 1,
    SAMPLE_NO_TOOLS = 1 << 2,
    SAMPLE_STOPS = 1 << 3, /* at "STOP" */
    SAMPLE_ONE_CALL = 1 << 4,
};

/* Pushes up to `first` bytes, then the others up to `rest` at a time, but each tag as one token.
 * Returns the news as "R[reasoning]T[text]name[arguments]", with "!" after a part that was cut off,
 * and a closing NUL. It aborts if any news is out of order or invalid UTF-8, if a whole call's
 * arguments are not a JSON object, or if a cut call's are. */
struct buffer describe_reply(unsigned options, const char *reply, size_t length, size_t first,
                             size_t rest);

#endif
