/* The vision tower at its real size, from an image's pixels on the host to its embeddings. */
#include "base/alloc.h"
#include "worker/bench/absent_ranks.h"
#include "worker/bench/rank.h"
#include "worker/bench/timing.h"
#include "worker/weights/random_source.h"

struct image_case {
    struct runner *runner;
    struct step_plan plan;
    uint8_t *pixels;
};

static void issue_image(struct bench *bench, void *context) {
    (void)bench;
    struct image_case *image = context;
    int32_t bytes = tower_tokens(&image->plan.tower) * TOKEN_PIXEL_BYTES;
    for (int32_t at = 0; at < bytes; at += MAX_PIXELS_PART) {
        struct pixels part = {at, min_i32(bytes - at, MAX_PIXELS_PART), image->pixels + at};
        must(tower_take_pixels(&image->runner->tower, &part));
    }
    must(runner_prepare(image->runner, &image->plan));
    must(runner_issue(image->runner));
}

/* Times mean little if the values have overflowed. */
static void check_embedding(const struct runner *runner) {
    uint16_t row[MAX_HIDDEN];
    size_t columns = runner->sharding.hidden.mine.count;
    const uint16_t *table = runner->weights.embedding;
    runner->device->ops->download(runner->device, row,
                                  table + runner->sharding.shape.vocabulary * columns,
                                  columns * sizeof *row);
    float squares = 0;
    for (size_t i = 0; i < columns; i++)
        squares += bf16_value(row[i]) * bf16_value(row[i]);
    if (!isnormal(squares))
        must(status_error(STATUS_INVALID, "the image's first embedding is zero or not finite"));
}

/* The text model is cut down to almost nothing, since it does not run. */
static struct runner *create_rank(struct bench *bench, int32_t ranks, int32_t tokens) {
    enum { VOCABULARY = 1024 };
    struct model_shape shape = real_shape(1, 1);
    shape.vocabulary = VOCABULARY;
    struct assignment assignment = {
        .ranks = ranks,
        .max_rows = 1,
        .slots = 1,
        .context = 1,
        .tokens = VOCABULARY,
        .vision = {tokens, tokens, .mean = {0.5F, 0.5F, 0.5F}, .deviation = {0.25F, 0.25F, 0.25F}}};
    struct runner *runner = NULL;
    must(runner_create(&runner, &bench->gpu, random_source(), &shape, &assignment));
    return runner;
}

static void time_image(struct bench *bench, int32_t ranks, int32_t token_rows,
                       int32_t token_columns) {
    int32_t tokens = token_rows * token_columns;
    struct absent_ranks absent = absent_ranks(&bench->settings, &bench->gpu, ranks);
    struct runner *runner = create_rank(bench, ranks, tokens);
    must(runner_take_memory(runner, 1, &absent.transport));
    must(runner_load_weights(runner, (struct load_watcher){0}));
    struct image_case image = {runner,
                               {.tower = {token_rows, token_columns,
                                          .pieces = vision_pieces(&runner->sharding.shape.vision)}},
                               allocate(tokens, TOKEN_PIXEL_BYTES)};
    for (int32_t i = 0; i < tokens * TOKEN_PIXEL_BYTES; i++)
        image.pixels[i] = (uint8_t)counted_bits(5, i);
    time_and_report(bench, (struct timed_work){issue_image, &image, EAGER, 0});
    check_embedding(runner);
    free(image.pixels);
    runner_destroy(runner);
}

static void vision_1080p(struct bench *bench) {
    time_image(bench, 1, 39, 69);
}

static void vision_4k(struct bench *bench) {
    time_image(bench, 4, 67, 119);
}

const struct bench_case VISION_CASES[] = {
    {"vision.1080p", vision_1080p, "one rank: the whole vision tower, 1920 x 1080 (2,691 tokens)"},
    {"vision.4k", vision_4k, "rank 0 of 4: the same, 3840 x 2160 (7,973 tokens)"},
    {0},
};
