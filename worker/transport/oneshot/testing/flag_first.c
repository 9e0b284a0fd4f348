/* Linked into a program with --wrap=verbs_library_load, this makes the verbs wire write each flag
 * before its data. The checks must then fail, or they prove nothing about the order. */
#include "worker/transport/oneshot/verbs_library.h"

struct status real_library_load(struct verbs_library *verbs) __asm__("__real_verbs_library_load");
struct status
wrapped_library_load(struct verbs_library *verbs) __asm__("__wrap_verbs_library_load");

static struct ibv_context *(*real_open_device)(struct ibv_device *);
static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int post_reversed(struct ibv_qp *qp, struct ibv_send_wr *first,
                         struct ibv_send_wr **refused) {
    struct ibv_send_wr *second = first->next;
    if (!second)
        return real_post_send(qp, first, refused);
    second->next = first;
    first->next = NULL;
    return real_post_send(qp, second, refused);
}

static struct ibv_context *open_reversing(struct ibv_device *device) {
    struct ibv_context *context = real_open_device(device);
    if (context) {
        real_post_send = context->ops.post_send;
        context->ops.post_send = post_reversed;
    }
    return context;
}

struct status wrapped_library_load(struct verbs_library *verbs) {
    TRY(real_library_load(verbs));
    real_open_device = verbs->open_device;
    verbs->open_device = open_reversing;
    return status_ok();
}
