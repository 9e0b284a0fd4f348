#include "worker/model/forward.h"

#include "worker/model/blocks.h"
#include "worker/model/head.h"
#include "worker/model/mtp.h"
#include "worker/parallel/collectives.h"

/* The trunk counts its gathers from here, so that its digest does not depend on what came before.
 */
enum { TRUNK_GATHERS = 1 << 30 };

/* The weights that a layer reads first, or past the last layer the head's. */
static struct prefetch_args layer_opening(const struct pass *pass, int32_t index) {
    if (index == pass->sharding->shape.layers)
        return (struct prefetch_args){.matrices = {&pass->weights->head}};
    const struct layer_weights *layer = &pass->weights->layers[index];
    const struct matrix *fn = &layer->to_attention.mhc.fn;
    if (pass->sharding->shape.attention[index] == ATTENTION_KDA)
        return (struct prefetch_args){
            .matrices = {fn, &layer->kda.q, &layer->kda.k, &layer->kda.v}};
    return (struct prefetch_args){.matrices = {fn, &layer->dsa.query_a, &layer->dsa.latent,
                                               &layer->dsa.indexer.key, &layer->dsa.indexer.gate}};
}

static struct prefetch_args mlp_opening(const struct pass *pass, int32_t index) {
    const struct layer_weights *layer = &pass->weights->layers[index];
    const struct matrix *fn = &layer->to_mlp.mhc.fn;
    if (pass->sharding->shape.mlp[index] == MLP_DENSE)
        return (struct prefetch_args){.matrices = {fn, &layer->dense.gate_up}};
    return (struct prefetch_args){.matrices = {fn, &layer->moe.router, &layer->moe.shared.gate_up}};
}

static void run_layer(struct pass *pass, int32_t index) {
    const struct layer_weights *layer = &pass->weights->layers[index];

    pass->next_weights = mlp_opening(pass, index);
    if (pass->sharding->shape.attention[index] == ATTENTION_KDA)
        kda_block(pass, &layer->to_attention, &layer->kda, &pass->cache->layers[index]);
    else
        dsa_block(pass, &layer->to_attention, &layer->dsa, &pass->cache->layers[index]);

    pass->next_weights = layer_opening(pass, index + 1);
    if (pass->sharding->shape.mlp[index] == MLP_DENSE)
        dense_block(pass, &layer->to_mlp, &layer->dense);
    else
        moe_block(pass, &layer->to_mlp, &layer->moe);
}

static void run_layers(struct pass *pass) {
    pass->overlaps = step_overlaps(pass->sharding, pass->rows);
    for (int32_t index = 0; index < pass->sharding->shape.layers && !failed(pass->status);
         index++) {
        run_layer(pass, index);
        if (!failed(pass->status))
            pass->status = check_wanted(pass->transport);
    }
    finish_gathers(pass);
    pass->overlaps = false;
    pass->next_weights = (struct prefetch_args){0};
}

static void run_trunk(struct pass *pass) {
    const struct step *step = pass->step;
    pass->gathers = TRUNK_GATHERS;
    embed(pass, step->device.tokens);
    run_layers(pass);
    if (failed(pass->status))
        return;
    if (step->outputs > 0 || pass->sharding->has_mtp)
        leave_trunk(pass);
    choose_tokens(pass, step->device.tokens, step->device.next_tokens);
    if (pass->sharding->has_mtp)
        keep_mtp_in_step(pass);
}

/* The MTP layer's levels come in too many shapes to record, and are few enough launches to issue
 * faster than they run. */
struct status forward(struct pass *pass, struct graphs *graphs) {
    predict_drafts(pass);
    if (!failed(pass->status))
        issue_or_replay(graphs, pass, run_trunk);
    return pass->status;
}
