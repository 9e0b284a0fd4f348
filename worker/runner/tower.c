#include "worker/runner/tower.h"

#include "base/log.h"

size_t tower_admit(struct sharding *sharding, struct device *device, struct weight_source *source) {
    if (sharding->assignment.vision.image_tokens == 0 || sharding->shape.vision.depth == 0)
        return 0;
    struct vision_weights *weights = allocate(1, sizeof *weights);
    struct loader measure = {.device = device, .source = source};
    load_vision(&measure, sharding, weights);
    free(weights);
    if (failed(measure.status)) {
        static bool was_logged; /* `lockstep plan` asks for many offers. */
        if (sharding->assignment.rank == 0 && !was_logged)
            log_line("images are off, since the vision tower cannot be loaded: %s",
                     measure.status.message);
        was_logged = true;
        return 0;
    }
    sharding->has_vision = true;
    return measure.arena.used + dtype_bytes(device->activation_type) *
                                    image_embedding_rows(sharding) * sharding->hidden.mine.count;
}

static int32_t most_tokens(const struct tower *tower) {
    return tower->sharding->has_vision ? tower->sharding->assignment.vision.image_tokens : 0;
}

void tower_lay_out(struct tower *tower, struct arena *arena) {
    const struct sharding *sharding = tower->sharding;
    size_t values = (size_t)ceil_div(most_tokens(tower), sharding->assignment.ranks) *
                    TOKEN_PATCHES * sharding->shape.vision.width;
    tower->canvas = arena_take(arena, most_tokens(tower), TOKEN_PIXEL_BYTES);
    tower->residual = arena_take(arena, values, dtype_bytes(tower->device->activation_type));
    tower->normed = arena_take(arena, values, dtype_bytes(tower->device->activation_type));
}

/* Each rank owns an equal range of an image's tokens, as far as they go. */
struct division {
    int32_t ranks, tokens, each, own;
};

/* Makes a step with `rows` rows for each token, and in `owned` the step of this rank's. */
static struct step divided_step(struct division division, int32_t rows,
                                struct step_digests *digests, struct step *owned) {
    *owned = (struct step){.batch.rows = rows * division.own,
                           .microbatches = 1,
                           .microbatch_rows = rows * division.each};
    return (struct step){.batch.rows = rows * division.tokens,
                         .device.digests = digests,
                         .microbatches = 1,
                         .microbatch_rows = rows * division.each * division.ranks,
                         .owned = division.ranks > 1 ? owned : NULL};
}

static struct tensor own_rows(const struct tower *tower, void *memory) {
    struct tensor tensor =
        tensor_at(memory, tower->device->activation_type, tower->own_patches.batch.rows,
                  tower->sharding->shape.vision.width);
    tensor.spread.by_owner = tower->sharding->assignment.ranks > 1;
    return tensor;
}

static void make_image(struct tower *tower, const struct tower_work *work, int32_t rank,
                       struct step_digests *digests) {
    int32_t ranks = tower->sharding->assignment.ranks, tokens = tower_tokens(work);
    int32_t each = ceil_div(tokens, ranks), first = min_i32(rank * each, tokens);
    struct division division = {ranks, tokens, each, min_i32(each, tokens - first)};
    struct image *image = &tower->image;
    image->work = *work;
    image->pixels = tower->canvas;
    image->patches = divided_step(division, TOKEN_PATCHES, digests, &tower->own_patches);
    image->tokens = divided_step(division, 1, digests, &tower->own_tokens);
    image->own = (struct patch_range){TOKEN_PATCHES * first, TOKEN_PATCHES * division.own,
                                      work->token_columns};
    image->stream =
        (struct vision_stream){own_rows(tower, tower->residual), own_rows(tower, tower->normed)};
}

/* No rank owns more of any image than the first owns of the largest. */
void tower_plan_largest(struct tower *tower) {
    static struct step_digests unused_digests; /* It never runs, so they need only an address. */
    struct tower_work all = {.token_rows = 1,
                             .token_columns = most_tokens(tower),
                             .pieces = vision_pieces(&tower->sharding->shape.vision)};
    make_image(tower, &all, 0, &unused_digests);
}

struct status tower_take_pixels(struct tower *tower, const struct pixels *pixels) {
    int32_t end = pixels->offset + pixels->length;
    int32_t room = tower->canvas ? most_tokens(tower) * TOKEN_PIXEL_BYTES : 0;
    if (pixels->offset != 0 && pixels->offset != tower->received_bytes)
        return status_error(STATUS_INVALID, "pixels came for byte %d, where byte %d was due",
                            pixels->offset, tower->received_bytes);
    if (end > room)
        return status_error(STATUS_INVALID, "%d bytes of pixels came, and the canvas holds %d", end,
                            room);
    tower->device->ops->upload(tower->device, tower->canvas + pixels->offset, pixels->bytes,
                               pixels->length);
    tower->received_bytes = end;
    return status_ok();
}

static struct status check_work(const struct tower *tower, const struct tower_work *work) {
    const struct tower_work *last = &tower->last_work;
    int32_t tokens = tower_tokens(work), pieces = vision_pieces(&tower->sharding->shape.vision);
    int32_t end = work->first_piece + work->pieces;
    if (tokens == 0 || tokens > most_tokens(tower))
        return status_error(STATUS_INVALID, "its image has %d tokens, and up to %d were agreed",
                            tokens, most_tokens(tower));
    if (end > pieces)
        return status_error(STATUS_INVALID, "it runs piece %d of a tower that has %d", end - 1,
                            pieces);
    if (work->first_piece == 0 && tower->received_bytes != tokens * TOKEN_PIXEL_BYTES)
        return status_error(STATUS_INVALID, "its image has %d bytes of pixels, but %d came",
                            tokens * TOKEN_PIXEL_BYTES, tower->received_bytes);
    bool follows = work->first_piece == last->first_piece + last->pieces &&
                   work->token_rows == last->token_rows &&
                   work->token_columns == last->token_columns;
    if (work->first_piece > 0 && !follows)
        return status_error(STATUS_INVALID, "piece %d does not follow the tower's last work",
                            work->first_piece);
    if (end == pieces && work->embedding_row + tokens > image_embedding_rows(tower->sharding))
        return status_error(STATUS_INVALID, "its embeddings end at row %d of a buffer of %d",
                            work->embedding_row + tokens, image_embedding_rows(tower->sharding));
    return status_ok();
}

struct status tower_prepare(struct tower *tower, const struct tower_work *work,
                            struct step_digests *digests) {
    tower->image.work.pieces = 0;
    if (work->pieces == 0)
        return status_ok();
    TRY(check_work(tower, work));
    tower->last_work = *work;
    make_image(tower, work, tower->sharding->assignment.rank, digests);
    return status_ok();
}
