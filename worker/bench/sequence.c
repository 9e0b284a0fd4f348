#include "worker/bench/sequence.h"

#include "base/alloc.h"

int32_t *distinct_numbers(int32_t count, int32_t limit, uint64_t key) {
    int32_t *numbers = allocate(limit, sizeof *numbers);
    for (int32_t i = 0; i < limit; i++)
        numbers[i] = i;
    for (int32_t i = 0; i < count; i++) {
        size_t other = i + counted_bits(key, i) % (limit - i);
        int32_t drawn = numbers[other];
        numbers[other] = numbers[i];
        numbers[i] = drawn;
    }
    return numbers;
}

struct batch case_sequence(struct bench *bench, int32_t position, int32_t rows) {
    struct span span = {.position = position,
                        .rows = rows,
                        .state_from = position / DELTA_CHUNK * DELTA_CHUNK,
                        .state_to = (position + rows) / DELTA_CHUNK * DELTA_CHUNK};
    int32_t pages = ceil_div(position + rows, PAGE_TOKENS),
            *table = distinct_numbers(pages, pages, 5);
    struct row_place *places = allocate(rows, sizeof *places);
    for (int32_t row = 0; row < rows; row++)
        places[row].position = position + row;
    struct batch batch = {.spans = case_copy(bench, &span, sizeof span),
                          .places = case_copy(bench, places, rows * sizeof *places),
                          .page_tables = case_copy(bench, table, pages * sizeof *table),
                          .span_count = 1,
                          .rows = rows,
                          .chunks = span_chunks(&span),
                          .table_pages = pages};
    free(places);
    free(table);
    return batch;
}
