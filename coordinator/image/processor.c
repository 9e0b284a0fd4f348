#include "coordinator/image/processor.h"

#include <pthread.h>
#include <sodium.h>

#include "base/alloc.h"

enum {
    /* A file is remembered in the set that its hash picks, in place of the oldest there. */
    MEMO_SETS = 1024,
    MEMO_WAYS = 8,
    /* The workers keep the embeddings of this many of the largest images, or of more small ones. */
    BUFFERED_IMAGES = 2,
};

struct memo {
    struct cache_key file_hash;
    struct image image; /* It has no file. */
    struct status outcome;
};

struct image_processor {
    struct token_range range;
    struct vision_settings settings;
    pthread_mutex_t lock;
    struct memo memos[MEMO_SETS][MEMO_WAYS]; /* Each set has its newest first. */
};

struct image_processor *processor_create(const struct processor_config *config, float norm_eps) {
    INVARIANT(sodium_init() >= 0);
    struct image_processor *processor = allocate(1, sizeof *processor);
    struct vision_settings *settings = &processor->settings;
    processor->range = config->tokens;
    *settings = (struct vision_settings){.image_tokens = config->tokens.most,
                                         .embedding_rows = BUFFERED_IMAGES * config->tokens.most,
                                         .norm_eps = norm_eps};
    memcpy(settings->mean, config->mean, sizeof settings->mean);
    memcpy(settings->deviation, config->deviation, sizeof settings->deviation);
    pthread_mutex_init(&processor->lock, NULL);
    return processor;
}

void processor_free(struct image_processor *processor) {
    if (processor != NULL)
        pthread_mutex_destroy(&processor->lock);
    free(processor);
}

struct vision_settings processor_vision_settings(const struct image_processor *processor) {
    return processor->settings;
}

/* Pixels come from any web page, so the hash is BLAKE2b, for which no way is known to craft two
 * inputs that collide. The caches' keys are weaker: they see only 30 bits of it in each token. */
static struct cache_key hash_bytes(const void *bytes, size_t length, const void *key,
                                   size_t key_bytes) {
    struct cache_key hash;
    INVARIANT(crypto_generichash((uint8_t *)&hash, sizeof hash, bytes, length, key, key_bytes) ==
              0);
    return hash;
}

static struct cache_key hash_file(const struct buffer *file) {
    return hash_bytes(file->bytes, file->length, NULL, 0);
}

/* The hash's key is all else that the embeddings depend on, but for the checkpoint. */
static struct cache_key identity_of(const struct vision_settings *settings,
                                    const struct canvas *canvas) {
    struct {
        int32_t token_rows, token_columns;
        float norm_eps, mean[PIXEL_CHANNELS], deviation[PIXEL_CHANNELS];
    } key = {canvas->token_rows, canvas->token_columns, settings->norm_eps, {0}, {0}};
    memcpy(key.mean, settings->mean, sizeof key.mean);
    memcpy(key.deviation, settings->deviation, sizeof key.deviation);
    return hash_bytes(canvas->pixels, (size_t)canvas_bytes(canvas), &key, sizeof key);
}

bool processor_recall(struct image_processor *processor, struct image *image,
                      struct status *outcome) {
    struct cache_key file_hash = hash_file(&image->file);
    const struct memo *set = processor->memos[file_hash.low % MEMO_SETS];
    struct memo found = {0};
    pthread_mutex_lock(&processor->lock);
    for (int32_t way = 0; way < MEMO_WAYS; way++)
        if (same_key(set[way].file_hash, file_hash))
            found = set[way];
    pthread_mutex_unlock(&processor->lock);
    found.image.file = image->file;
    *image = found.image;
    *outcome = found.outcome;
    return image_tokens(image) > 0 || failed(*outcome);
}

static void remember(struct image_processor *processor, const struct image *image,
                     struct status outcome) {
    struct memo memo = {hash_file(&image->file), *image, outcome};
    memo.image.file = (struct buffer){0};
    struct memo *set = processor->memos[memo.file_hash.low % MEMO_SETS];
    pthread_mutex_lock(&processor->lock);
    memmove(set + 1, set, (MEMO_WAYS - 1) * sizeof *set);
    set[0] = memo;
    pthread_mutex_unlock(&processor->lock);
}

struct status processor_identify(struct image_processor *processor, struct image *image) {
    struct canvas canvas = {0};
    struct status status = processor_draw(processor, &image->file, &canvas);
    image->source_pixels = canvas.source_pixels;
    if (!failed(status)) {
        image->identity = identity_of(&processor->settings, &canvas);
        image->token_rows = canvas.token_rows;
        image->token_columns = canvas.token_columns;
        free(canvas.pixels);
    }
    if (status.code != STATUS_IO)
        remember(processor, image, status);
    return status;
}

struct status processor_draw(const struct image_processor *processor, const struct buffer *file,
                             struct canvas *canvas) {
    return draw_canvas(processor->range, file, canvas);
}
