#include "proto/message.h"

#include <stdlib.h>

void message_free(struct message *message) {
    if (message->kind == MESSAGE_PLAN) {
        free(message->plan.segments);
        free(message->plan.tokens);
        free(message->plan.pages);
        message->plan = (struct step_plan){0};
    } else if (message->kind == MESSAGE_RESULT) {
        free(message->result.tokens);
        free(message->result.logprobs);
        message->result = (struct step_result){0};
    }
}

const char *message_kind_name(enum message_kind kind) {
    static const char *const names[] = {
        [MESSAGE_HELLO] = "HELLO",         [MESSAGE_ASSIGN] = "ASSIGN",
        [MESSAGE_REFUSE] = "REFUSE",       [MESSAGE_OFFER] = "OFFER",
        [MESSAGE_START] = "START",         [MESSAGE_PROGRESS] = "PROGRESS",
        [MESSAGE_READY] = "READY",         [MESSAGE_PLAN] = "PLAN",
        [MESSAGE_RESULT] = "RESULT",       [MESSAGE_RELEASE] = "RELEASE",
        [MESSAGE_HEARTBEAT] = "HEARTBEAT", [MESSAGE_FAILURE] = "FAILURE",
    };
    INVARIANT((size_t)kind < sizeof names / sizeof *names);
    return names[kind];
}

const char *device_kind_name(enum device_kind kind) {
    return kind == DEVICE_CUDA ? "cuda" : "cpu";
}
