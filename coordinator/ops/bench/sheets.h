/* The report's tables as cells of text, which the terminal and the page both show. */
#ifndef COORDINATOR_OPS_BENCH_SHEETS_H
#define COORDINATOR_OPS_BENCH_SHEETS_H

#include "coordinator/ops/bench/breakdown.h"

enum { MAX_SHEET_ROWS = 20, MAX_SHEET_COLUMNS = 8, CELL_BYTES = 48, TITLE_BYTES = 96 };

/* The first row names the columns, and the first column the rows. No cell has users' text. */
struct sheet {
    char title[TITLE_BYTES];
    char cells[MAX_SHEET_ROWS][MAX_SHEET_COLUMNS][CELL_BYTES];
    int32_t rows, columns;
};

void fill_prefill_sheet(const struct bench_results *results, struct sheet *sheet);
void fill_decode_sheet(const struct bench_results *results, struct sheet *sheet);
void fill_operations_sheet(const struct breakdown *breakdown, enum step_kind kind,
                           struct sheet *sheet);

/* Returns false if nothing crossed a link. */
bool fill_links_sheet(const struct breakdown *breakdown, struct sheet *sheet);

/* These label a part of a step, and give a figure with three or more significant digits. */
struct cell {
    char text[CELL_BYTES];
};
struct cell spell_part(const struct step_part *part);
struct cell spell_figure(double value);

#endif
