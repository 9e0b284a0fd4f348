#include "coordinator/scheduler/testing/model_tower.h"

#include "base/alloc.h"
#include "base/testing.h"

/* At this rate the largest image takes about 0.7 s, in pieces of 30 ms. */
static const double FLOPS_A_MICROSECOND = 1.5e6;

const struct vision_shape MODEL_TOWER = {
    .depth = 24, .width = 1024, .mlp_width = 4096, .merger_width = 10240, .output_width = 4096};

const struct image MODEL_IMAGE[MODEL_IMAGES] = {
    {.identity = {1, 0}, .token_rows = 1, .token_columns = 1},
    {.identity = {2, 0}, .token_rows = 4, .token_columns = 4},
    {.identity = {3, 0}, .token_rows = 4, .token_columns = 4},
    {.identity = {4, 0}, .token_rows = 3, .token_columns = 11},
    {.identity = {5, 0}, .token_rows = 10, .token_columns = 7},
    {.identity = {6, 0}, .token_rows = 10, .token_columns = 15},
    {.identity = {7, 0}, .token_rows = 12, .token_columns = 20},
    {.identity = {8, 0}, .token_rows = 15, .token_columns = 20},
};

int32_t put_model_image(const struct image *image, int32_t *text) {
    for (int32_t i = 0; i < image_tokens(image); i++)
        text[i] = image_token(image, i);
    return image_tokens(image);
}

static double run_pieces(struct model_tower *tower, const struct tower_work *work) {
    if (work->first_piece == 0) {
        tower->under_way = tower->canvas;
        tower->next_piece = 0;
    }
    const struct image *image = tower->under_way;
    INVARIANT(image != NULL && work->first_piece == tower->next_piece);
    INVARIANT(work->token_rows == image->token_rows && work->token_columns == image->token_columns);
    double flops = 0;
    for (int32_t i = 0; i < work->pieces; i++)
        flops += vision_piece_flops(&MODEL_TOWER, image_tokens(image), tower->next_piece++);
    INVARIANT(tower->next_piece <= vision_pieces(&MODEL_TOWER));
    INVARIANT(work->embedding_row + image_tokens(image) <= MODEL_EMBEDDING_ROWS);
    if (tower->next_piece == vision_pieces(&MODEL_TOWER))
        put_model_image(image, tower->embeddings + work->embedding_row);
    return flops;
}

uint64_t model_tower_step(struct model_tower *tower, const struct step_plan *plan) {
    double flops = plan->tower.pieces > 0 ? run_pieces(tower, &plan->tower) : 0;
    int32_t listed = 0;
    for (int32_t row = 0; row < plan->token_count; row++)
        if (is_image_token(plan->tokens[row]))
            assert_int_equal(tower->embeddings[plan->embedding_rows[listed++]], plan->tokens[row]);
    assert_int_equal(listed, plan->embedding_row_count);
    return (uint64_t)(flops / FLOPS_A_MICROSECOND);
}

static const struct image *whole_image_at(const int32_t *text, int32_t count) {
    for (const struct image *image = MODEL_IMAGE; image < MODEL_IMAGE + MODEL_IMAGES; image++) {
        int32_t last = image_tokens(image) - 1;
        if (last < count && text[0] == image_token(image, 0) &&
            text[last] == image_token(image, last))
            return image;
    }
    return NULL;
}

struct prompt_images find_model_images(int32_t *text, int32_t count) {
    struct prompt_images images = {allocate((size_t)count, sizeof *images.items), 0};
    for (int32_t at = 0; at < count; at++) {
        if (!is_image_token(text[at]))
            continue;
        const struct image *image = whole_image_at(text + at, count - at);
        if (image == NULL) {
            text[at] = 0;
            continue;
        }
        images.items[images.count++] = (struct prompt_image){image, at};
        at += image_tokens(image) - 1;
    }
    return images;
}
