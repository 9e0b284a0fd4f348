#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

static void route_row(const struct route_args *args, const float *logits, int32_t *ids,
                      float *weights) {
    uint64_t ranks[MAX_EXPERTS]; /* 0 once picked */
    for (int32_t e = 0; e < args->experts; e++)
        ranks[e] = choice_rank(sigmoid(logits[e]) + args->bias[e], e);
    for (int32_t pick = 0; pick < args->picks; pick++) {
        uint64_t best = 0;
        for (int32_t e = 0; e < args->experts; e++)
            best = ranks[e] > best ? ranks[e] : best;
        ranks[choice_index(best)] = 0;
    }
    float sum = 0;
    for (int32_t e = 0, pick = 0; e < args->experts; e++) {
        if (ranks[e] != 0)
            continue;
        ids[pick] = e;
        weights[pick] = sigmoid(logits[e]);
        sum += weights[pick++];
    }
    for (int32_t pick = 0; pick < args->picks; pick++)
        weights[pick] = weights[pick] / (args->normalise ? sum + ROUTE_EPS : 1) * args->scale;
}

void route_cpu(struct device *device, const struct route_args *args) {
    for (size_t row = 0; row < (size_t)args->rows; row++)
        route_row(args, args->logits + row * args->experts, args->expert_ids + row * args->picks,
                  args->weights + row * args->picks);
    if (args->sort.picks > 0)
        sort_cpu(device, &args->sort);
}
