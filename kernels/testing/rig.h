/* A device under test, with seeded data and memory that lasts until the test ends. Every buffer is
 * an allocation of its own, so that a sanitizer sees an overrun. */
#ifndef KERNELS_TESTING_RIG_H
#define KERNELS_TESTING_RIG_H

#include "kernels/testing/cases.h"
#include "kernels/testing/expect.h"

/* The device starts every operation early, and lets it release the next early. */
struct rig {
    struct device device, undisguised;
    struct rig *reference; /* the CPU's */
    bool thorough;         /* a GPU, and no `--quick`: large cases too */
    uint64_t seed, draws;
    struct holding *holdings;
};

#define KERNEL_TEST(name, devices)                                                                 \
    static void name(struct rig *rig);                                                             \
    __attribute__((constructor)) static void add_##name(void) {                                    \
        static struct kernel_case test = {#name, name, devices, NULL};                             \
        add_kernel_case(&test);                                                                    \
    }                                                                                              \
    static void name(struct rig *rig)

static inline size_t element_bytes(const struct rig *rig) {
    return dtype_bytes(rig->device.activation_type);
}

static inline void *element_at(const struct rig *rig, void *elements, size_t index) {
    return (char *)elements + index * element_bytes(rig);
}

/* Runs an operation and waits for it: PERFORM(rig, lookup, .table = ..., .rows = ...). */
#define PERFORM(rig, operation, ...)                                                               \
    do {                                                                                           \
        assert_ok(device_finish(&(rig)->device));                                                  \
        (rig)->device.ops->operation(&(rig)->device, &(struct operation##_args){__VA_ARGS__});     \
        assert_ok(device_finish(&(rig)->device));                                                  \
    } while (0)

/* Makes a GPU launch as others would, until the test ends: 0 as itself, 1 with a GB10's sizes, 2
 * with so few multiprocessors that each takes many tiles, and 3 as beside a collective. */
enum { DISGUISES = 4 };
void disguise(struct rig *rig, size_t number);

/* Two rigs with one seed draw the same data. */
void reseed(struct rig *rig, uint64_t seed);
uint64_t random_bits(struct rig *rig);
int32_t random_int(struct rig *rig, int32_t limit);

void release_all(struct rig *rig);

/* Host memory: zeros, or normal deviates that bf16 holds exactly. */
void *host_zeros(struct rig *rig, size_t count, size_t item_bytes);
float *host_normals(struct rig *rig, size_t count, float deviation);

/* Device memory. Poison reads as NaN in either element type, and as a huge index. */
void *zeroed(struct rig *rig, size_t bytes);
void *poisoned(struct rig *rig, size_t bytes);
void *poisoned_elements(struct rig *rig, size_t count);
void *put_bytes(struct rig *rig, const void *from, size_t bytes);
void *put_elements(struct rig *rig, const float *values, size_t count);
void *random_elements(struct rig *rig, size_t count, float deviation);
float *random_floats(struct rig *rig, size_t count, float deviation);
void overwrite_elements(struct rig *rig, void *to, const float *values, size_t count);

/* Copies on the host. */
void *get_bytes(struct rig *rig, const void *from, size_t bytes);
float *get_elements(struct rig *rig, const void *from, size_t count);

/* A batch of these spans, whose `first_row` it sets. Every batch has the same
 * tables: `table_pages` pages for each of TEST_SLOTS slots, shuffled. */
enum { TEST_SLOTS = 3 };
struct batch make_batch(struct rig *rig, struct span *spans, int32_t count, int32_t table_pages);
int32_t test_page(int32_t slot, int32_t index, int32_t table_pages);

/* The squared error over the squared reference. NaN if a value is. */
double squared_error(const float *actual, const float *expected, size_t count);

/* Each row's error, relative to its length, is at most `tolerance`. A NaN fails. */
void assert_rows_near(const float *actual, const float *expected, size_t rows, size_t width,
                      double tolerance);

/* A NaN fails. */
void assert_same_floats(const float *actual, const float *expected, size_t count);

/* A failure shows the place of the first wrong byte, above that byte. */
void assert_same_bytes(const uint8_t *actual, const uint8_t *expected, size_t bytes);

/* The `count` values in device memory are in the runs that `quantise` makes of `values`, which the
 * device's activation type holds exactly. */
void assert_runs_of(struct rig *rig, enum dtype type, const void *runs, const float *values,
                    size_t count);

/* This suits a result that was rounded to bf16 a few times. */
#define BF16_TOLERANCE 6e-3

#endif
