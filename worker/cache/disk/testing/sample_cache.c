#include "worker/cache/disk/testing/sample_cache.h"

#include "base/alloc.h"

static struct status fill_with_noise(struct device *device, void *memory, size_t bytes,
                                     uint64_t seed) {
    uint64_t *noise = allocate(bytes, 1);
    for (size_t i = 0; i < bytes / sizeof *noise; i++)
        noise[i] = counted_bits(seed, i);
    device->ops->upload(device, memory, noise, bytes);
    struct status status = device_finish(device);
    free(noise);
    return status;
}

static void write_text(struct sample_cache *sample, int32_t length) {
    struct store *store = &sample->cache.store;
    struct point_label *label = &sample->label;
    int32_t *text = allocate(length + 1, sizeof *text),
            state = (length - 1) / BLOCK_TOKENS * BLOCK_TOKENS;
    *label = (struct point_label){.page_count = store->pages,
                                  .pages = allocate(store->pages, sizeof(int32_t))};
    for (int32_t i = 0; i < store->pages; i++)
        label->pages[i] = store->pages - 1 - i;
    for (int32_t at = 0; at <= length; at++)
        text[at] = at + length;
    for (int32_t at = 0; at < length; at++)
        store->tokens[label->pages[at / PAGE_TOKENS]][at % PAGE_TOKENS] = text[at];
    struct cache_key *keys = block_keys(text, state);
    label->summary = (struct prefix_summary){keys[state / BLOCK_TOKENS], state, length + 1 - state,
                                             .own_tokens = length};
    memcpy(label->summary.tail, text + state, label->summary.tail_count * sizeof *text);
    store->marks[0] = (struct state_marks){length, state};
    free(keys);
    free(text);
}

struct status sample_cache_open(struct sample_cache *sample, struct device *device, int32_t layers,
                                int32_t heads, int32_t tokens) {
    struct sharding sharding = {
        .shape = {.layers = layers, .kda_heads = heads}, .kda_heads = {0, heads}, .has_mtp = true};
    for (int32_t layer = 0; layer < layers; layer++)
        sharding.shape.attention[layer] = layer % 4 == 3 ? ATTENTION_DSA : ATTENTION_KDA;
    cache_describe(&sample->cache, &sharding, DTYPE_BF16);
    struct store *store = &sample->cache.store;
    TRY(store_fit(store, device, &sample->cache.store_layout, ceil_div(tokens, PAGE_TOKENS), 1));
    for (size_t i = 0; i < store->layout.array_count; i++)
        TRY(fill_with_noise(device, store->arrays[i], store->pages * store->layout.page_bytes[i],
                            i + 1));
    write_text(sample, tokens);
    return fill_with_noise(device, store->point_memory, store->layout.point_bytes, 0);
}

void sample_cache_close(struct sample_cache *sample, struct device *device) {
    store_free(&sample->cache.store, device);
    free(sample->label.pages);
}
