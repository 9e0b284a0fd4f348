/* A temporary folder whose files are links to memory, so that a fuzzer does not wait for a disk. */
#ifndef WORKER_FUZZ_FOLDER_H
#define WORKER_FUZZ_FOLDER_H

#include <stddef.h>

/* The same one each time. It is removed at exit. */
const char *fuzz_folder(void);

/* Returns the descriptor of a new, empty file. `name` may lie one folder down. */
int fuzz_file(const char *name);

void fuzz_write(int file, size_t offset, const void *data, size_t size);

/* Replaces all that the file holds. */
void fuzz_replace(int file, const void *data, size_t size);

#endif
