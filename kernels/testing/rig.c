#include "kernels/testing/rig.h"

#include "base/alloc.h"

struct holding {
    struct holding *next;
    void *memory;
    bool on_device;
};

void disguise(struct rig *rig, size_t number) {
    number %= DISGUISES;
    struct device *device = &rig->device;
    device->multiprocessors =
        number == 1 ? 48 : (number == 2 ? 5 : rig->undisguised.multiprocessors);
    device->l2_bytes = number == 1 || number == 2 ? 24 << 20 : rig->undisguised.l2_bytes;
    device->shared_bytes = number == 1 ? 100 << 10 : rig->undisguised.shared_bytes;
    device->launch_order.shares_device = number == 3;
}

void reseed(struct rig *rig, uint64_t seed) {
    rig->seed = scramble(seed);
    rig->draws = 0;
}

uint64_t random_bits(struct rig *rig) {
    return counted_bits(rig->seed, rig->draws++);
}

int32_t random_int(struct rig *rig, int32_t limit) {
    return (int32_t)(random_bits(rig) % limit);
}

static void *hold(struct rig *rig, void *memory, bool on_device) {
    struct holding *holding = allocate(1, sizeof *holding);
    *holding = (struct holding){rig->holdings, memory, on_device};
    rig->holdings = holding;
    return memory;
}

void release_all(struct rig *rig) {
    while (rig->holdings) {
        struct holding *holding = rig->holdings;
        rig->holdings = holding->next;
        if (holding->on_device)
            rig->device.ops->release(&rig->device, holding->memory);
        else
            free(holding->memory);
        free(holding);
    }
}

void *host_zeros(struct rig *rig, size_t count, size_t item_bytes) {
    return hold(rig, allocate(count, item_bytes), false);
}

float *host_normals(struct rig *rig, size_t count, float deviation) {
    float *values = host_zeros(rig, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = bf16_value(bf16_round(deviation * counted_normal(rig->seed, rig->draws++)));
    return values;
}

void *zeroed(struct rig *rig, size_t bytes) {
    void *memory = NULL;
    assert_ok(rig->device.ops->allocate(&rig->device, bytes, &memory));
    return hold(rig, memory, true);
}

static void overwrite(struct rig *rig, void *to, const void *from, size_t bytes) {
    rig->device.ops->upload(&rig->device, to, from, bytes);
    assert_ok(device_finish(&rig->device));
}

void *put_bytes(struct rig *rig, const void *from, size_t bytes) {
    void *memory = zeroed(rig, bytes);
    overwrite(rig, memory, from, bytes);
    return memory;
}

void *poisoned(struct rig *rig, size_t bytes) {
    uint16_t *poison = host_zeros(rig, bytes / 2 + 1, sizeof *poison);
    for (size_t i = 0; i <= bytes / 2; i++)
        poison[i] = 0x7FC1;
    return put_bytes(rig, poison, bytes);
}

void *poisoned_elements(struct rig *rig, size_t count) {
    return poisoned(rig, count * element_bytes(rig));
}

void overwrite_elements(struct rig *rig, void *to, const float *values, size_t count) {
    void *encoded = host_zeros(rig, count, element_bytes(rig));
    dtype_encode(rig->device.activation_type, encoded, values, count);
    overwrite(rig, to, encoded, count * element_bytes(rig));
}

void *put_elements(struct rig *rig, const float *values, size_t count) {
    void *memory = zeroed(rig, count * element_bytes(rig));
    overwrite_elements(rig, memory, values, count);
    return memory;
}

void *random_elements(struct rig *rig, size_t count, float deviation) {
    return put_elements(rig, host_normals(rig, count, deviation), count);
}

float *random_floats(struct rig *rig, size_t count, float deviation) {
    return put_bytes(rig, host_normals(rig, count, deviation), count * sizeof(float));
}

void *get_bytes(struct rig *rig, const void *from, size_t bytes) {
    void *copy = host_zeros(rig, bytes, 1);
    rig->device.ops->download(&rig->device, copy, from, bytes);
    return copy;
}

float *get_elements(struct rig *rig, const void *from, size_t count) {
    void *copy = get_bytes(rig, from, count * element_bytes(rig));
    if (element_bytes(rig) == sizeof(float))
        return copy;
    float *values = host_zeros(rig, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = bf16_value(((uint16_t *)copy)[i]);
    return values;
}

/* A large prime's multiples, which visit every page once. */
int32_t test_page(int32_t slot, int32_t index, int32_t table_pages) {
    return (int32_t)((int64_t)(slot * table_pages + index + 1) * 1000003 %
                     (TEST_SLOTS * table_pages));
}

struct batch make_batch(struct rig *rig, struct span *spans, int32_t count, int32_t table_pages) {
    struct batch batch = {.span_count = count, .table_pages = table_pages};
    for (int32_t s = 0; s < count; s++) {
        spans[s].first_row = batch.rows;

        batch.rows += spans[s].rows;
        batch.chunks += span_chunks(&spans[s]);
    }
    struct row_place *places = host_zeros(rig, batch.rows, sizeof *places);
    for (int32_t s = 0; s < count; s++)
        for (int32_t r = 0; r < spans[s].rows; r++)
            places[spans[s].first_row + r] =
                (struct row_place){s, spans[s].slot, spans[s].position + r};
    int32_t *tables = host_zeros(rig, (size_t)TEST_SLOTS * table_pages, sizeof *tables);
    for (int32_t i = 0; i < TEST_SLOTS * table_pages; i++)
        tables[i] = test_page(i / table_pages, i % table_pages, table_pages);
    batch.spans = put_bytes(rig, spans, count * sizeof *spans);
    batch.places = put_bytes(rig, places, batch.rows * sizeof *places);
    batch.page_tables = put_bytes(rig, tables, sizeof *tables * TEST_SLOTS * table_pages);
    return batch;
}

double squared_error(const float *actual, const float *expected, size_t count) {
    double error = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        error += ((double)actual[i] - expected[i]) * ((double)actual[i] - expected[i]);
        size += (double)expected[i] * expected[i];
    }
    return error == 0 ? 0 : error / size;
}

void assert_rows_near(const float *actual, const float *expected, size_t rows, size_t width,
                      double tolerance) {
    for (size_t row = 0; row < rows; row++) {
        double error = sqrt(squared_error(actual + row * width, expected + row * width, width));
        if (!(error <= tolerance))
            fail_msg("row %zu of %zu x %zu is off by %g, and %g is allowed; it begins %g, not %g",
                     row, rows, width, error, tolerance, actual[row * width],
                     expected[row * width]);
    }
}

void assert_same_floats(const float *actual, const float *expected, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (isnan(actual[i]) || float_bits(actual[i]) != float_bits(expected[i]))
            fail_msg("value %zu of %zu is %a, not %a", i, count, actual[i], expected[i]);
}

void assert_same_bytes(const uint8_t *actual, const uint8_t *expected, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        assert_int_equal(i << 8 | actual[i], i << 8 | expected[i]);
}

void assert_runs_of(struct rig *rig, enum dtype type, const void *runs, const float *values,
                    size_t count) {
    size_t bytes = count / RUN_VALUES * RUN_BYTES;
    const uint8_t *actual = get_bytes(rig, runs, bytes);
    uint8_t *expected = host_zeros(rig, bytes, 1);
    runs_encode(type, values, (int32_t)(count / RUN_VALUES), expected);
    assert_same_bytes(actual, expected, bytes);
}
