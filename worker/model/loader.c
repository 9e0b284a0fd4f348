#include "worker/model/loader.h"

#include <stdio.h>

#include "proto/alloc.h"

/* A piece's scales take at most an eighth of what its values do. */
enum { PIECE_VALUE_BYTES = LOADER_STAGING_BYTES / 4 * 3 };

struct found {
    char name[192];
    struct stored_matrix stored;
};

static bool succeeded(struct loader *loader, struct status status) {
    if (failed(status) && !failed(loader->status))
        loader->status = status;
    return !failed(loader->status);
}

static bool find(struct loader *loader, struct matrix_part part, struct found *found) {
    snprintf(found->name, sizeof found->name, "%s%s", loader->prefix, part.name);
    found->stored = (struct stored_matrix){found->name, part.rows, part.inputs, FORMAT_BF16};
    return !failed(loader->status) &&
           succeeded(loader, loader->source->find(loader->source, &found->stored));
}

static bool reading(const struct loader *loader) {
    return loader->arena.base && !failed(loader->status);
}

/* The next rows of `wanted` from `done` on, as many as the staging holds in `format`. */
static struct slice next_piece(struct slice wanted, int32_t done, enum matrix_format format,
                               int32_t inputs) {
    size_t groups = PIECE_VALUE_BYTES / format_value_bytes(format, FP8_ROWS, inputs);
    return (struct slice){wanted.first + done,
                          min_i32(wanted.count - done, (int32_t)groups * FP8_ROWS)};
}

/* Into the host's staging, the scales right after the values. */
static bool read_piece(struct loader *loader, const struct stored_matrix *stored,
                       struct slice piece, struct matrix_rows *rows) {
    char *values = loader->host_staging;
    char *scales = values + format_value_bytes(stored->format, piece.count, stored->inputs);
    *rows = (struct matrix_rows){.format = stored->format,
                                 .rows = piece.count,
                                 .inputs = stored->inputs,
                                 .global_scale = 1,
                                 .values = values,
                                 .scales = scales};
    return succeeded(loader, loader->source->read(loader->source, stored, piece, values, scales,
                                                  &rows->global_scale));
}

/* The caller frees the result. */
static float *read_floats(struct loader *loader, const struct stored_matrix *stored,
                          struct slice wanted) {
    float *floats = allocate((size_t)wanted.count * stored->inputs, sizeof(float));
    struct matrix_rows rows;
    for (int32_t done = 0; done < wanted.count; done += rows.rows) {
        if (!read_piece(loader, stored, next_piece(wanted, done, stored->format, stored->inputs),
                        &rows))
            break;
        for (int32_t row = 0; row < rows.rows; row++)
            matrix_decode_row(&rows, row, floats + (size_t)(done + row) * stored->inputs);
    }
    return floats;
}

/* Frees the staging for the next piece. */
static void settle(struct loader *loader) {
    if (succeeded(loader, device_finish(loader->device)) && loader->watcher.report)
        succeeded(loader, loader->watcher.report(loader->watcher.context, loader->arena.used));
}

/* `where.source` is one run of host memory, no larger than the staging. */
static void store(struct loader *loader, struct matrix_store_args where) {
    struct matrix_rows *rows = &where.source;
    size_t value_bytes = format_value_bytes(rows->format, rows->rows, rows->inputs);
    loader->device->ops->upload(loader->device, loader->device_staging, rows->values,
                                value_bytes +
                                    format_scale_bytes(rows->format, rows->rows, rows->inputs));
    rows->values = loader->device_staging;
    rows->scales = (char *)loader->device_staging + value_bytes;
    loader->device->ops->matrix_store(loader->device, &where);
    settle(loader);
}

static void copy_rows(struct loader *loader, const struct stored_matrix *stored,
                      struct slice wanted, struct matrix_store_args where) {
    for (int32_t done = 0; done < wanted.count && reading(loader); done += where.source.rows) {
        if (read_piece(loader, stored, next_piece(wanted, done, stored->format, stored->inputs),
                       &where.source))
            store(loader, where);
        where.first_output += where.source.rows;
    }
}

static void store_floats(struct loader *loader, const struct matrix *matrix, int32_t first_output,
                         int32_t rows, const float *floats) {
    store(loader, (struct matrix_store_args){.matrix = matrix,
                                             .first_output = first_output,
                                             .source = {.format = FORMAT_F32,
                                                        .rows = rows,
                                                        .inputs = matrix->inputs,
                                                        .global_scale = 1,
                                                        .values = floats}});
}

static struct matrix place(struct loader *loader, struct matrix matrix) {
    matrix.data = arena_take(&loader->arena, 1, loader->device->ops->matrix_bytes(&matrix));
    return matrix;
}

float *load_floats(struct loader *loader, const struct matrix_part *parts, int32_t count) {
    size_t part_floats = (size_t)parts[0].slice.count * parts[0].inputs;
    float *memory = arena_take(&loader->arena, count * part_floats, sizeof(float));
    for (int32_t i = 0; i < count; i++) {
        struct found found;
        if (!find(loader, parts[i], &found) || !reading(loader))
            continue;
        float *floats = read_floats(loader, &found.stored, parts[i].slice);
        loader->device->ops->upload(loader->device, memory + i * part_floats, floats,
                                    part_floats * sizeof(float));
        settle(loader);
        free(floats);
    }
    return memory;
}

void *load_columns(struct loader *loader, const char *name, int32_t rows, struct cut columns) {
    struct device *device = loader->device;
    size_t width = columns.mine.count;
    void *memory = arena_take(&loader->arena, rows * width, device->element_bytes);
    struct found found;
    find(loader, whole_matrix(name, rows, columns.total), &found);
    void *encoded = allocate(LOADER_STAGING_BYTES, 1);
    struct matrix_rows stored;
    for (int32_t first = 0; first < rows && reading(loader); first += stored.rows) {
        if (!read_piece(loader, &found.stored,
                        next_piece((struct slice){0, rows}, first, FORMAT_F32, columns.total),
                        &stored))
            break;
        for (int32_t row = 0; row < stored.rows; row++) {
            float floats[MAX_HIDDEN];
            matrix_decode_row(&stored, row, floats);
            device_encode(device, element_at(device, encoded, row * width),
                          floats + columns.mine.first, width);
        }
        device->ops->upload(device, element_at(device, memory, first * width), encoded,
                            stored.rows * width * device->element_bytes);
        settle(loader);
    }
    free(encoded);
    return memory;
}

struct matrix load_matrix(struct loader *loader, struct matrix_part part) {
    struct found found;
    find(loader, part, &found);
    struct matrix matrix = place(loader, (struct matrix){.format = found.stored.format,
                                                         .count = 1,
                                                         .outputs = part.slice.count,
                                                         .inputs = part.inputs});
    copy_rows(loader, &found.stored, part.slice, (struct matrix_store_args){.matrix = &matrix});
    return matrix;
}

struct matrix load_plain_matrix(struct loader *loader, struct matrix_part part) {
    INVARIANT(format_value_bytes(FORMAT_F32, part.slice.count, part.inputs) <=
              LOADER_STAGING_BYTES);
    struct matrix matrix = place(loader, (struct matrix){.format = FORMAT_F32,
                                                         .count = 1,
                                                         .outputs = part.slice.count,
                                                         .inputs = part.inputs});
    struct found found;
    if (find(loader, part, &found) && reading(loader)) {
        float *floats = read_floats(loader, &found.stored, part.slice);
        store_floats(loader, &matrix, 0, part.slice.count, floats);
        free(floats);
    }
    return matrix;
}

/* One projection of every MLP in `matrix`, which the first one found gives its format and place. */
static void load_projections(struct loader *loader, struct matrix *matrix, enum matrix_half half,
                             const char *mlp, bool numbered, struct matrix_part part) {
    const char *projection = part.name;
    char name[96];
    part.name = name;
    for (int32_t index = 0; index < matrix->count && !failed(loader->status); index++) {
        if (numbered)
            snprintf(name, sizeof name, "%s.%d.%s.weight", mlp, index, projection);
        else
            snprintf(name, sizeof name, "%s.%s.weight", mlp, projection);
        struct found found;
        find(loader, part, &found);
        if (index == 0 && half == HALF_GATE) {
            matrix->format = found.stored.format;
            *matrix = place(loader, *matrix);
        }
        if (found.stored.format != matrix->format)
            succeeded(loader, status_error(STATUS_UNSUPPORTED,
                                           "%s is %s, but it runs as one with matrices that are %s",
                                           found.name, format_name(found.stored.format),
                                           format_name(matrix->format)));
        copy_rows(loader, &found.stored, part.slice,
                  (struct matrix_store_args){.matrix = matrix, .index = index, .half = half});
    }
}

struct mlp_weights load_mlp(struct loader *loader, const char *name, int32_t count,
                            struct cut width, struct cut hidden) {
    struct mlp_weights mlp = {
        {.format = FORMAT_BF16,
         .count = max_i32(count, 1),
         .outputs = width.mine.count,
         .inputs = hidden.total,
         .gated = true},
        {.format = FORMAT_BF16,
         .count = max_i32(count, 1),
         .outputs = hidden.mine.count,
         .inputs = width.total},
    };
    load_projections(loader, &mlp.gate_up, HALF_GATE, name, count > 0,
                     cut_matrix("gate_proj", width, hidden.total));
    load_projections(loader, &mlp.gate_up, HALF_UP, name, count > 0,
                     cut_matrix("up_proj", width, hidden.total));
    load_projections(loader, &mlp.down, HALF_GATE, name, count > 0,
                     cut_matrix("down_proj", hidden, width.total));
    return mlp;
}

void load_latent_heads(struct loader *loader, const char *name, int32_t all_heads,
                       struct slice heads, struct matrix *keys, struct matrix *values) {
    enum { HEAD_ROWS = QK_DIM + VALUE_DIM };
    struct found found;
    find(loader, whole_matrix(name, all_heads * HEAD_ROWS, LATENT_DIM), &found);
    *keys = place(loader, (struct matrix){.format = FORMAT_F32,
                                          .count = 1,
                                          .outputs = heads.count * LATENT_DIM,
                                          .inputs = QK_DIM});
    *values = place(loader, (struct matrix){.format = found.stored.format,
                                            .count = 1,
                                            .outputs = heads.count * VALUE_DIM,
                                            .inputs = LATENT_DIM});
    float *transposed = allocate((size_t)LATENT_DIM * QK_DIM, sizeof(float));
    for (int32_t head = 0; head < heads.count && reading(loader); head++) {
        int32_t first = (heads.first + head) * HEAD_ROWS;
        float *key = read_floats(loader, &found.stored, (struct slice){first, QK_DIM});
        for (int32_t at = 0; at < QK_DIM * LATENT_DIM; at++)
            transposed[at % LATENT_DIM * QK_DIM + at / LATENT_DIM] = key[at];
        free(key);
        store_floats(loader, keys, head * LATENT_DIM, LATENT_DIM, transposed);
        copy_rows(loader, &found.stored, (struct slice){first + QK_DIM, VALUE_DIM},
                  (struct matrix_store_args){.matrix = values, .first_output = head * VALUE_DIM});
    }
    free(transposed);
}
