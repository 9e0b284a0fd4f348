/* The worker's line to the coordinator. A thread of its own keeps up the heartbeats, and notices
 * the end of an epoch, while the caller is busy loading or computing. */
#ifndef WORKER_SESSION_CONTROL_H
#define WORKER_SESSION_CONTROL_H

#include <stdatomic.h>

#include "proto/cluster_key.h"
#include "proto/message.h"

struct control;

struct status control_open(struct control **opened, const char *endpoint,
                           const struct cluster_key *key, const struct hello *hello);
void control_close(struct control *control);

/* A worker that cannot start says its HELLO once, to a coordinator that is listening now. */
void control_say_last_word(const char *endpoint, const struct cluster_key *key,
                           const struct hello *hello);

/* Sets the `kernel_refusal` of every later HELLO. */
void control_set_kernel_refusal(struct control *control, struct status refusal);

/* Leaves the last epoch, says HELLO until the coordinator answers, and gives its ASSIGN. A refusal
 * is a failure. `held` names the weights that the worker still has, or is NULL. */
struct status control_join(struct control *control, const struct assignment *held,
                           struct message *assign);

/* Waits for the epoch's next message, which the caller frees. STATUS_ABORTED means that the epoch
 * is over, and says why. */
struct status control_receive(struct control *control, struct message *message);

/* A chore has nothing to do, waits for something that comes soon, or can go straight on. */
enum chore_state { CHORE_DONE, CHORE_WAITING, CHORE_READY };
typedef enum chore_state chore_turn(void *context);

/* Has the thread that waits in control_join() or control_receive() call `turn` meanwhile. */
void control_set_chore(struct control *control, chore_turn *turn, void *context);

/* Stamps the message with the epoch. */
struct status control_send(struct control *control, struct message message);

/* Is set when the epoch is over. The caller must then come back to control_join() soon: a worker
 * that stays stuck is ended. */
const atomic_bool *control_epoch_over(const struct control *control);

/* Heartbeats carry the count, from which a stuck rank is told from those that wait for it. */
void control_count_gather(struct control *control);

/* Loses every message, in both directions, for this long. */
void control_cut(struct control *control, int64_t duration_ms);

#endif
