/* The coordinator and a worker exchange these messages, which are plain C structs.
 *
 *     worker               coordinator
 *     HELLO          ->                  repeated until it is answered
 *                    <-    ASSIGN        or REFUSE, on which the worker exits
 *     OFFER          ->                  what the assignment costs, from headers alone
 *                    <-    START         the memory plan, and where the other ranks are
 *     PROGRESS ...   ->
 *     READY          ->                  what the indexer and a gather take
 *                    <-    PLAN          numbered from 1 in each epoch
 *     RESULT         ->
 *                    <-    RELEASE       the epoch is over; the worker says HELLO again
 *
 * From ASSIGN on, both sides send a HEARTBEAT every HEARTBEAT_MS and give up on a peer that has
 * been silent for SILENCE_MS. A worker that cannot go on sends FAILURE. `enum epoch_task` gives the
 * shorter epochs of `lockstep plan` and `lockstep doctor`. messages/tags.h says how to add a field.
 */
#ifndef PROTO_MESSAGE_H
#define PROTO_MESSAGE_H

#include <stddef.h>

#include "proto/messages/cache.h"
#include "proto/messages/diagnosis.h"
#include "proto/messages/epoch.h"
#include "proto/messages/plan.h"
#include "proto/messages/result.h"

enum {
    STEPS_IN_FLIGHT = 2, /* A plan may be sent before the last one's result has come. */
    HEARTBEAT_MS = 250,
    SILENCE_MS = 4000,
    /* A host may stand still while it reclaims page cache for a rank's memory. */
    RECLAIM_SILENCE_MS = 120 * 1000,
};

WIRE_MESSAGE(Empty, struct message);

WIRE_MESSAGE(Heartbeat, struct message);
WIRE_MEMBER(gathers, 1, uint64);
WIRE_MEMBER(silence_ms, 2, int32, RANGE(0, RECLAIM_SILENCE_MS));

enum message_kind {
    MESSAGE_HELLO WIRE_BODY(2, Hello, hello),
    MESSAGE_ASSIGN WIRE_BODY(3, Assignment, assignment),
    MESSAGE_REFUSE WIRE_BODY(4, Cause, cause),
    MESSAGE_OFFER WIRE_BODY(5, Offer, offer),
    MESSAGE_START WIRE_BODY(6, Start, start),
    MESSAGE_PROGRESS WIRE_BODY(7, Progress, progress),
    MESSAGE_READY WIRE_BODY(8, Ready, ready),
    MESSAGE_PLAN WIRE_BODY(9, Plan, plan),
    MESSAGE_RESULT WIRE_BODY(10, Result, result),
    MESSAGE_RELEASE WIRE_BODY(11, Empty),
    MESSAGE_HEARTBEAT WIRE_BODY(12, Heartbeat),
    MESSAGE_FAILURE WIRE_BODY(13, Cause, cause),
    MESSAGE_FAULT WIRE_BODY(14, Fault, fault),
    MESSAGE_FINDING WIRE_BODY(15, Finding, finding),
    MESSAGE_CACHE_ORDERS WIRE_BODY(40, CacheOrders, orders),
    MESSAGE_CACHE_NEWS WIRE_BODY(41, CacheNews, news),
    MESSAGE_HOLDINGS WIRE_BODY(42, Holdings, holdings),
    MESSAGE_PIXELS WIRE_BODY(60, Pixels, pixels),
    MESSAGE_PROFILE WIRE_BODY(16, Profile, profile),
};

struct message {
    enum message_kind kind;
    uint64_t epoch; /* HELLO and REFUSE belong to no epoch, and give 0. */
    union {
        struct hello hello;
        struct assignment assignment;
        struct offer offer;
        struct start start;
        struct progress progress;
        struct ready ready;
        struct step_plan plan;
        struct step_result result;
        struct fault fault;
        struct finding finding;
        struct cache_orders orders;
        struct cache_news news;
        struct holdings_part holdings;
        struct pixels pixels;
        struct step_profile profile;
        struct {
            uint64_t gathers; /* A worker's HEARTBEAT counts the gathers entered in this epoch. */
            /* The coordinator's may allow a longer silence than SILENCE_MS, until its next. */
            int32_t silence_ms;
        };
        struct status cause; /* REFUSE and FAILURE give their reason. */
    };
};

/* The caller frees `*bytes`. */
struct status message_encode(const struct message *message, uint8_t **bytes, size_t *length);

/* Decoding checks all that a message can be checked for alone: enums, string lengths, the limits,
 * and that a plan's counts add up. On success the message owns its arrays, until message_free(). */
struct status message_decode(const uint8_t *bytes, size_t length, struct message *message);

void message_free(struct message *message);

const char *message_kind_name(enum message_kind kind);

#endif
