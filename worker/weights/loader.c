#include "worker/weights/loader.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/thread_pool.h"

enum {
    READERS = 12,
    /* A piece's scales take at most an eighth of what its values do. */
    STORED_PIECE_BYTES = LOADER_STAGING_BYTES / 8 * 7,
    /* Less, since a reader holds these on the heap as well. */
    DECODED_PIECE_BYTES = 1 << 20,
    NAME_LIMIT = 192,
};

enum piece_form { AS_STORED, AS_FLOATS, AS_TRANSPOSED_FLOATS, AS_CHANNELS_LAST, AS_ELEMENTS };

/* Some rows of a stored matrix, and where they go: to `memory`, or else into `matrix`. */
struct piece {
    char name[NAME_LIMIT];
    struct stored_matrix stored;
    struct slice rows;
    enum piece_form form;
    struct slice columns; /* for AS_ELEMENTS */
    int32_t channels;     /* for AS_CHANNELS_LAST */
    char *memory;
    struct matrix matrix;
    struct matrix_store_args where;
    /* From the reader, with `where.source`: */
    struct status status;
    size_t bytes;
};

struct load_queue {
    struct thread_pool *pool;
    const struct loader *loader;
    char *buffers; /* LOADER_STAGING_BYTES for each piece */
    struct piece pieces[LOADER_PIECES];
    uint64_t done_bytes;
};

static char *buffer_of(const struct load_queue *queue, int32_t slot) {
    return queue->buffers + (size_t)slot * LOADER_STAGING_BYTES;
}

static struct status read_stored(struct weight_source *source, struct piece *piece, char *buffer) {
    TRY(source_read(source, &piece->stored, piece->rows, buffer, &piece->where.source));
    piece->bytes = source_bytes(&piece->stored, piece->rows.count);
    return status_ok();
}

static void put_channels_last(struct piece *piece, const float *floats, float *buffer) {
    size_t channels = piece->channels, taps = piece->stored.inputs / channels;
    piece->where.source.inputs = piece->matrix.k;
    piece->bytes = matrix_value_bytes(&piece->where.source);
    memset(buffer, 0, piece->bytes);
    for (size_t row = 0; row < (size_t)piece->rows.count; row++)
        for (size_t channel = 0; channel < channels; channel++)
            for (size_t tap = 0; tap < taps; tap++)
                buffer[row * piece->matrix.k + tap * channels + channel] = *floats++;
}

static void arrange(const struct device *device, struct piece *piece, const float *floats,
                    char *buffer) {
    size_t rows = piece->rows.count, inputs = piece->stored.inputs;
    if (piece->form == AS_CHANNELS_LAST) {
        put_channels_last(piece, floats, (float *)buffer);
        return;
    }
    if (piece->form == AS_TRANSPOSED_FLOATS) {
        for (size_t at = 0; at < rows * inputs; at++)
            ((float *)buffer)[at % inputs * rows + at / inputs] = floats[at];
        piece->where.source.rows = (int32_t)inputs;
        piece->where.source.inputs = (int32_t)rows;
        return;
    }
    size_t width = piece->columns.count;
    for (size_t row = 0; row < rows; row++)
        dtype_encode(device->activation_type,
                     (char *)buffer + row * width * dtype_bytes(device->activation_type),
                     floats + row * inputs + piece->columns.first, width);
    piece->bytes = rows * width * dtype_bytes(device->activation_type);
}

static struct status read_decoded(const struct loader *loader, struct piece *piece, char *buffer) {
    piece->where.source = (struct matrix_rows){.format = FORMAT_F32,
                                               .rows = piece->rows.count,
                                               .inputs = piece->stored.inputs,
                                               .global_scale = 1};
    piece->bytes = matrix_value_bytes(&piece->where.source);
    INVARIANT(piece->bytes <= LOADER_STAGING_BYTES);
    if (piece->form == AS_FLOATS)
        return source_read_floats(loader->source, &piece->stored, piece->rows, (float *)buffer);
    float *floats = allocate(piece->bytes, 1);
    struct status status = source_read_floats(loader->source, &piece->stored, piece->rows, floats);
    if (!failed(status))
        arrange(loader->device, piece, floats, buffer);
    free(floats);
    return status;
}

/* On a reader's thread. */
static void read_piece(void *context, int32_t slot) {
    struct load_queue *queue = context;
    struct piece *piece = &queue->pieces[slot];
    piece->stored.name = piece->name;
    piece->status = piece->form == AS_STORED
                        ? read_stored(queue->loader->source, piece, buffer_of(queue, slot))
                        : read_decoded(queue->loader, piece, buffer_of(queue, slot));
}

static bool succeeded(struct loader *loader, struct status status) {
    if (failed(status) && !failed(loader->status))
        loader->status = status;
    return !failed(loader->status);
}

/* Frees a buffer, while the readers fill the others. */
static void store_oldest(struct loader *loader) {
    struct device *device = loader->device;
    int32_t slot = thread_pool_await(loader->queue->pool);
    struct piece *piece = &loader->queue->pieces[slot];
    if (!succeeded(loader, piece->status))
        return;
    device->ops->upload(device, piece->memory ? piece->memory : loader->device_staging,
                        buffer_of(loader->queue, slot), piece->bytes);
    if (!piece->memory) {
        struct matrix_rows *rows = &piece->where.source;
        rows->values = loader->device_staging;
        rows->scales = (char *)loader->device_staging + matrix_value_bytes(rows);
        piece->where.matrix = &piece->matrix;
        device->ops->matrix_store(device, &piece->where);
    }
    /* A device may hold less than it is sent. */
    uint64_t done_bytes = MIN(loader->queue->done_bytes + piece->bytes, loader->arena.used);
    loader->queue->done_bytes = done_bytes;
    if (succeeded(loader, device_finish(device)) && loader->watcher.report)
        succeeded(loader, loader->watcher.report(loader->watcher.context, done_bytes));
}

void loader_start(struct loader *loader) {
    if (!loader->arena.base)
        return;
    struct load_queue *queue = loader->queue = allocate(1, sizeof *queue);
    queue->loader = loader;
    succeeded(loader, thread_pool_open(&queue->pool, READERS, LOADER_PIECES, read_piece, queue));
    succeeded(loader, loader->device->ops->allocate_host(loader->device, LOADER_HOST_BYTES,
                                                         (void **)&queue->buffers));
}

struct status loader_finish(struct loader *loader) {
    struct load_queue *queue = loader->queue;
    if (!queue)
        return loader->status;
    while (thread_pool_pending(queue->pool) > 0 && !failed(loader->status))
        store_oldest(loader);
    thread_pool_close(queue->pool);
    loader->device->ops->release_host(loader->device, queue->buffers);
    free(queue);
    loader->queue = NULL;
    return loader->status;
}

static int32_t rows_a_piece(const struct piece *piece) {
    bool stored = piece->form == AS_STORED;
    int32_t granule = format_row_granule(piece->stored.format);
    size_t granule_bytes = format_value_bytes(stored ? piece->stored.format : FORMAT_F32, granule,
                                              piece->stored.inputs);
    size_t granules = (stored ? STORED_PIECE_BYTES : DECODED_PIECE_BYTES) / granule_bytes;
    return max_i32((int32_t)granules, 1) * granule;
}

/* Queues `rows` in pieces like `piece`. */
static void submit(struct loader *loader, struct piece piece, struct slice rows) {
    struct load_queue *queue = loader->queue;
    for (int32_t done = 0; queue && done < rows.count; done += piece.rows.count) {
        if (thread_pool_pending(queue->pool) == LOADER_PIECES && !failed(loader->status))
            store_oldest(loader);
        if (failed(loader->status))
            return;
        piece.rows =
            (struct slice){rows.first + done, min_i32(rows.count - done, rows_a_piece(&piece))};
        queue->pieces[thread_pool_next(queue->pool)] = piece;
        thread_pool_submit(queue->pool);
        piece.where.first_output += piece.rows.count;
        size_t row_bytes =
            piece.form == AS_ELEMENTS
                ? (size_t)piece.columns.count * dtype_bytes(loader->device->activation_type)
                : piece.stored.inputs * sizeof(float);
        if (piece.memory)
            piece.memory += piece.rows.count * row_bytes;
    }
}

static struct piece find_stored(struct loader *loader, struct stored_matrix stored,
                                enum piece_form form) {
    struct piece piece = {.stored = stored, .form = form};
    snprintf(piece.name, sizeof piece.name, "%s%s", loader->prefix, stored.name);
    piece.stored.name = piece.name;
    if (!failed(loader->status))
        succeeded(loader, loader->source->find(loader->source, &piece.stored));
    piece.stored.name = NULL; /* it would not outlive a copy */
    return piece;
}

static struct piece find(struct loader *loader, struct stored_rows rows, enum piece_form form) {
    struct stored_matrix stored = {.name = rows.name,
                                   .rows = rows.rows,
                                   .inputs = rows.inputs,
                                   .may_be_rounded = rows.may_be_rounded,
                                   .has_bias = rows.has_bias};
    return find_stored(loader, stored, form);
}

static struct matrix place(struct loader *loader, struct matrix matrix) {
    matrix.data = arena_take(&loader->arena, 1, loader->device->ops->matrix_bytes(&matrix));
    return matrix;
}

/* A matrix of its own for pieces like `piece`. */
static struct matrix place_alone(struct loader *loader, const struct piece *piece, int32_t outputs,
                                 int32_t inputs) {
    bool stored = piece->form == AS_STORED;
    return place(loader, (struct matrix){.format = stored ? piece->stored.format : FORMAT_F32,
                                         .count = 1,
                                         .n = outputs,
                                         .k = inputs,
                                         .total_bits = stored ? piece->stored.bits : 0});
}

float *load_floats(struct loader *loader, const struct stored_rows *ranges, int32_t count) {
    size_t range_floats = (size_t)ranges[0].slice.count * ranges[0].inputs;
    float *memory = arena_take(&loader->arena, count * range_floats, sizeof(float));
    for (int32_t i = 0; i < count; i++) {
        struct piece piece = find(loader, ranges[i], AS_FLOATS);
        piece.memory = memory ? (char *)(memory + i * range_floats) : NULL;
        submit(loader, piece, ranges[i].slice);
    }
    return memory;
}

void *load_columns(struct loader *loader, const char *name, int32_t rows, int32_t spare_rows,
                   struct shard columns) {
    struct piece piece = find(loader, whole_matrix(name, rows, columns.total), AS_ELEMENTS);
    piece.columns = columns.mine;
    piece.memory = arena_take(&loader->arena, (size_t)(rows + spare_rows) * columns.mine.count,
                              dtype_bytes(loader->device->activation_type));
    submit(loader, piece, (struct slice){0, rows});
    return piece.memory;
}

static bool takes_quantised_inputs(const struct loader *loader, const struct matrix *matrix) {
    return loader->quantises_inputs && format_has_scaled_mma(matrix->format);
}

static struct matrix load_as(struct loader *loader, struct stored_rows rows, enum piece_form form) {
    struct piece piece = find(loader, rows, form);
    piece.matrix = place_alone(loader, &piece, rows.slice.count, rows.inputs);
    piece.matrix.quantised_inputs = takes_quantised_inputs(loader, &piece.matrix);
    submit(loader, piece, rows.slice);
    return piece.matrix;
}

enum matrix_format stored_format(struct loader *loader, struct stored_rows rows) {
    return find(loader, rows, AS_STORED).stored.format;
}

struct matrix load_matrix(struct loader *loader, struct stored_rows rows) {
    return load_as(loader, rows, AS_STORED);
}

struct matrix load_plain_matrix(struct loader *loader, struct stored_rows rows) {
    return load_as(loader, rows, AS_FLOATS);
}

struct matrix load_convolution(struct loader *loader, struct stored_convolution convolution) {
    enum { K_GRANULE = 128 };
    int32_t taps = convolution.frames * convolution.side * convolution.side;
    struct stored_matrix stored = {.name = convolution.name,
                                   .rows = convolution.outputs,
                                   .inputs = convolution.channels * taps,
                                   .has_bias = true,
                                   .kernel_side = convolution.side};
    struct piece piece = find_stored(loader, stored, AS_CHANNELS_LAST);
    piece.channels = convolution.channels;
    piece.matrix =
        place_alone(loader, &piece, stored.rows, (int32_t)round_up(stored.inputs, K_GRANULE));
    submit(loader, piece, (struct slice){0, stored.rows});
    return piece.matrix;
}

struct weight weight_of(struct loader *loader, struct matrix loaded, struct shard outputs,
                        bool is_whole) {
    if (!is_whole || failed(loader->status))
        return (struct weight){.matrix = loaded, .outputs = outputs};
    struct matrix alone = loaded;
    alone.n = outputs.mine.count;
    loader->whole_bytes += round_up(loader->device->ops->matrix_bytes(&loaded), ARENA_ALIGNMENT) -
                           round_up(loader->device->ops->matrix_bytes(&alone), ARENA_ALIGNMENT);
    return (struct weight){matrix_slice(&loaded, outputs.mine.first, outputs.mine.count), outputs,
                           loaded};
}

/* Gate and up, or else down, of every MLP. */
static struct matrix load_projections(struct loader *loader, struct stored_mlp mlp, bool gated) {
    struct shard outputs = gated ? mlp.width : mlp.hidden;
    struct matrix matrix = {.count = max_i32(mlp.count, 1),
                            .n = outputs.mine.count,
                            .k = gated ? mlp.hidden.total : mlp.width.total,
                            .gated = gated};
    int32_t halves = matrix_halves(&matrix), members = matrix.count * halves;
    struct piece *pieces = allocate(members, sizeof *pieces);
    for (int32_t member = 0; member < members; member++) {
        int32_t index = member / halves;
        enum matrix_half half = member % halves;
        const char *projection = !gated ? "down" : (half == HALF_GATE ? "gate" : "up");
        char name[96];
        if (mlp.count > 0)
            snprintf(name, sizeof name, "%s.%d.%s_proj.weight", mlp.name, index, projection);
        else
            snprintf(name, sizeof name, "%s.%s_proj.weight", mlp.name, projection);
        struct stored_rows rows = matrix_shard(name, outputs, matrix.k);
        rows.may_be_rounded = mlp.may_be_rounded;
        struct piece *piece = &pieces[member];
        *piece = find(loader, rows, AS_STORED);
        piece->where = (struct matrix_store_args){
            .index = index, .half = half, .bits_before = matrix.total_bits};
        matrix.total_bits += piece->stored.bits;
        matrix.format = pieces[0].stored.format;
        if (piece->stored.format != matrix.format)
            succeeded(loader, status_error(STATUS_UNSUPPORTED,
                                           "%s is %s, but it runs as one with matrices that are %s",
                                           piece->name, format_name(piece->stored.format),
                                           format_name(matrix.format)));
    }
    matrix.quantised_inputs = takes_quantised_inputs(loader, &matrix);
    matrix = place(loader, matrix);
    for (int32_t member = 0; member < members; member++) {
        pieces[member].matrix = matrix;
        submit(loader, pieces[member], outputs.mine);
    }
    free(pieces);
    return matrix;
}

struct mlp_weights load_mlp(struct loader *loader, struct stored_mlp mlp) {
    struct matrix gate_up = load_projections(loader, mlp, true);
    return (struct mlp_weights){
        {.matrix = gate_up, .outputs = mlp.width},
        {.matrix = load_projections(loader, mlp, false), .outputs = mlp.hidden}};
}

void load_latent_heads(struct loader *loader, const char *name, int32_t all_heads,
                       struct slice heads, struct matrix *keys, struct matrix *values) {
    enum { HEAD_ROWS = QK_DIM + VALUE_DIM };
    _Static_assert(sizeof(float[QK_DIM][LATENT_DIM]) <= DECODED_PIECE_BYTES, "a key is one piece");
    struct piece key =
        find(loader, whole_matrix(name, all_heads * HEAD_ROWS, LATENT_DIM), AS_TRANSPOSED_FLOATS);
    struct piece value = key;
    value.form = AS_STORED;
    *keys = key.matrix = place_alone(loader, &key, heads.count * LATENT_DIM, QK_DIM);
    *values = value.matrix = place_alone(loader, &value, heads.count * VALUE_DIM, LATENT_DIM);
    for (int32_t head = 0; head < heads.count; head++) {
        int32_t first = (heads.first + head) * HEAD_ROWS;
        key.where.first_output = head * LATENT_DIM;
        submit(loader, key, (struct slice){first, QK_DIM});
        value.where.first_output = head * VALUE_DIM;
        submit(loader, value, (struct slice){first + QK_DIM, VALUE_DIM});
    }
}
