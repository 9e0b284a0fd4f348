/* A call that breaks an operation's contract aborts, and the same call within it does not. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/testing.h"
#include "kernels/device/device.h"

/* The call has no rows, so a process in which it gets past the check ends cleanly. */
#define ASSERT_CONTRACT(operation, field, good, bad, ...)                                          \
    for (int broken = 0; broken < 2; broken++) {                                                   \
        struct operation##_args args = {__VA_ARGS__};                                              \
        args.field = broken ? (bad) : (good);                                                      \
        pid_t child = fork();                                                                      \
        if (child == 0) {                                                                          \
            struct device device = quiet_device();                                                 \
            device.ops->operation(&device, &args);                                                 \
            _exit(0);                                                                              \
        }                                                                                          \
        int status = 0;                                                                            \
        assert_int_equal(waitpid(child, &status, 0), child);                                       \
        assert_true(broken ? WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT : status == 0);    \
    }

static struct device quiet_device(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    struct device device;
    device_open_cpu(&device);
    return device;
}

static _Alignas(16) char memory[32];

TEST(sizes_keep_their_multiples) {
    const struct matrix matrix = {.count = 1, .n = 8, .k = 128},
                        shallow = {.count = 1, .n = 8, .k = 64};
    ASSERT_CONTRACT(gemm, problems[0].matrix, &matrix, &shallow, .m = 0)
    ASSERT_CONTRACT(gemm, problems[0].output_stride, 8, 12, .problems = {{.matrix = &matrix}})
    ASSERT_CONTRACT(assemble, input.bounds[1], 16U, 24U, .input.ranks = 1)
    ASSERT_CONTRACT(combine, width, 16, 24, .picks = 1)
    ASSERT_CONTRACT(delta, key_heads, 2, 3, .heads = 4)
    ASSERT_CONTRACT(kv_append, q_rank, 16, 24, .input_stride = LATENT_DIM)
    ASSERT_CONTRACT(kv_append, input_stride, LATENT_DIM + 8, LATENT_DIM + 4, .q_rank = 16)
    ASSERT_CONTRACT(gemm, input_shards.bounds[1], 64U, 32U, .problems = {{.matrix = &matrix}},
                    .input_shards = {.bounds = {0, 0, 512}, .ranks = 2})
    uint64_t digest = 0;
    ASSERT_CONTRACT(digest, ranges[7].bytes, 16U, 24U, .ranges[7] = {memory, 0, &digest, 0})
    ASSERT_CONTRACT(scores, stride, PAGE_POOLS, PAGE_POOLS + 1, .rows = 0)
}

TEST(sizes_keep_their_limits) {
    int32_t picks[1];
    ASSERT_CONTRACT(attention, k, MAX_PICKS, MAX_PICKS + 1, .heads = 1)
    ASSERT_CONTRACT(kv_append, query_rows, 0, 1, .input_stride = LATENT_DIM)
    ASSERT_CONTRACT(merge, candidates, one_shard(NULL, sizeof(struct candidate[MAX_CANDIDATES])),
                    one_shard(NULL, sizeof(struct candidate[MAX_CANDIDATES + 2])),
                    .chosen.picks = picks)
    ASSERT_CONTRACT(mhc, hidden, MAX_HIDDEN, MAX_HIDDEN + 128, .rows = 0)
    ASSERT_CONTRACT(route, picks, 4, 5, .experts = 4)
    ASSERT_CONTRACT(sample, candidates, 64, 65, .vocabulary = 64,
                    .logits = one_shard(NULL, sizeof(float[64])))
    ASSERT_CONTRACT(select, k, MAX_PICKS, MAX_PICKS + 1, .chosen.picks = picks)
}

TEST(rows_are_rotated_ahead_only_for_a_shared_rotation) {
    const struct matrix shared = {.format = FORMAT_EXL3, .k = 128, .shares_rotation = true},
                        unshared = {.format = FORMAT_EXL3, .k = 128};
    ASSERT_CONTRACT(exl3_rotate, matrix, &shared, &unshared, .rows = 0)
    ASSERT_CONTRACT(gemm, rotated_input, false, true, .problems = {{.matrix = &shared}})
}

TEST(activations_are_aligned) {
    ASSERT_CONTRACT(norm, input, one_shard(memory + 16, 32), one_shard(memory + 8, 32), .width = 16)
    ASSERT_CONTRACT(mhc, streams, memory + 16, memory + 8, .hidden = 128)
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_keep_their_multiples),
        cmocka_unit_test(sizes_keep_their_limits),
        cmocka_unit_test(rows_are_rotated_ahead_only_for_a_shared_rotation),
        cmocka_unit_test(activations_are_aligned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
