#include "coordinator/group/forecast.h"

#include <sys/param.h>
#include <zmq.h>

#include "coordinator/group/local_workers.h"
#include "proto/clock.h"

struct survey {
    const struct membership_config *config;
    void *socket;
    struct local_workers workers;
    struct peer_id peer;
    struct hello hello;
    uint64_t epoch, available_bytes;
    int64_t deadline_ms;
};

static struct status tell(const struct survey *survey, struct message message) {
    message.epoch = survey->epoch;
    return link_send_to(survey->socket, &survey->peer, &message);
}

static struct status await_message(struct survey *survey, enum message_kind kind,
                                   struct message *message) {
    while (monotonic_ms() < survey->deadline_ms) {
        bool received;
        TRY(link_receive_from(survey->socket, &survey->peer, message, &received));
        if (received && message->kind == kind)
            return status_ok();
        if (received && message->kind == MESSAGE_FAILURE)
            return message->cause;
        if (received) {
            message_free(message);
            TRY(tell(survey, (struct message){.kind = MESSAGE_HEARTBEAT}));
            continue;
        }
        struct worker_exit ended;
        if (zmq_poll(&(zmq_pollitem_t){.socket = survey->socket, .events = ZMQ_POLLIN}, 1,
                     HEARTBEAT_MS) == 0 &&
            local_workers_reap(&survey->workers, &ended))
            return status_error(STATUS_ABORTED, "the worker %s", ended.how);
    }
    return status_error(STATUS_ABORTED, "the worker did not answer within %d s", STALL_MS / 1000);
}

static struct status ask(struct survey *survey, int32_t rank, int32_t ranks, struct offer *offer) {
    struct message message;
    TRY(await_message(survey, MESSAGE_HELLO, &message));
    survey->hello = message.hello;
    survey->epoch++;
    message = (struct message){MESSAGE_ASSIGN, .assignment = survey->config->assignment};
    message.assignment.rank = rank;
    message.assignment.ranks = ranks;
    TRY(tell(survey, message));
    TRY(await_message(survey, MESSAGE_OFFER, &message));
    *offer = message.offer;
    if (survey->available_bytes == 0)
        survey->available_bytes = offer->available_bytes;
    offer->available_bytes = survey->available_bytes;
    return tell(survey, (struct message){.kind = MESSAGE_RELEASE});
}

static struct status gather_demand(struct survey *survey, int32_t ranks, struct hello *hellos,
                                   struct offer *offers, struct memory_demand *demand) {
    *demand = demand_of(survey->config, ranks);
    for (int32_t rank = 0; rank < ranks; rank++) {
        TRY(ask(survey, rank, ranks, &offers[rank]));
        hellos[rank] = (struct hello){.host = "its node", .memory_id = {(char)('0' + rank)}};
        demand->hellos[rank] = &hellos[rank];
        demand->offers[rank] = &offers[rank];
    }
    return status_ok();
}

static struct status run_survey(struct survey *survey, struct forecast *forecast) {
    int32_t ranks = survey->config->assignment.ranks;
    struct hello hellos[MAX_RANKS];
    struct memory_demand demand;
    TRY(gather_demand(survey, ranks, hellos, forecast->offers, &demand));
    forecast->worker = survey->hello;
    TRY(plan_memory(&demand, &forecast->plan));
    if (ranks == 1)
        return status_ok();
    struct offer offers[MAX_RANKS];
    struct memory_plan smaller;
    TRY(gather_demand(survey, ranks - 1, hellos, offers, &demand));
    if (!failed(replan_memory(demand, &(int32_t){forecast->plan.points}, &smaller)))
        forecast->surviving_context = MIN(smaller.context, forecast->plan.context);
    return status_ok();
}

struct status group_forecast(const struct group_config *config, uint64_t available_bytes,
                             struct forecast *forecast) {
    *forecast = (struct forecast){0};
    struct survey survey = {.config = &config->membership,
                            .available_bytes = available_bytes,
                            .deadline_ms = monotonic_ms() + STALL_MS};
    void *zmq = zmq_ctx_new();
    INVARIANT(zmq != NULL);
    char endpoint[ENDPOINT_BYTES];
    struct worker_command command = {config->worker_program, endpoint, config->model_dir,
                                     config->device, false};
    struct status status =
        link_listen(zmq, "tcp://127.0.0.1:*", &(struct cluster_key){0}, &survey.socket, endpoint);
    if (!failed(status))
        status = local_workers_start(&survey.workers, &command, 1);
    if (!failed(status))
        status = run_survey(&survey, forecast);
    local_workers_stop(&survey.workers);
    if (survey.socket != NULL)
        zmq_close(survey.socket);
    zmq_ctx_term(zmq);
    return status;
}
