#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

/* Divides each line of the matrix by its sum plus eps. Lines lie `across` apart and their entries
 * `along` apart. */
static void normalise(float *mix, size_t across, size_t along, float eps) {
    for (size_t line = 0; line < MHC_STREAMS; line++) {
        float sum = 0;
        for (size_t i = 0; i < MHC_STREAMS; i++)
            sum += mix[line * across + i * along];
        for (size_t i = 0; i < MHC_STREAMS; i++)
            mix[line * across + i * along] /= sum + eps;
    }
}

static void sinkhorn(float *mix, int32_t rounds, float eps) {
    for (size_t i = 0; i < MHC_STREAMS; i++)
        softmax(mix + i * MHC_STREAMS, MHC_STREAMS);
    for (int i = 0; i < MHC_STREAMS * MHC_STREAMS; i++)
        mix[i] += eps;
    normalise(mix, 1, MHC_STREAMS, eps);
    for (int32_t round = 1; round < rounds; round++) {
        normalise(mix, MHC_STREAMS, 1, eps);
        normalise(mix, 1, MHC_STREAMS, eps);
    }
}

static void merge_row(const struct mhc_args *args, size_t row) {
    size_t hidden = args->hidden;
    float *streams = (float *)args->streams + row * MHC_STREAMS * hidden;
    struct mhc_merge merge = args->merges[row];
    sinkhorn((float *)merge.mix, args->sinkhorn_rounds, args->hc_eps);
    for (int j = 0; j < MHC_STREAMS; j++)
        merge.post[j] = 2 * sigmoid(merge.post[j]);
    for (size_t c = 0; c < hidden; c++) {
        float merged[MHC_STREAMS];
        float output = *(const float *)gathered_at(&args->block_output, row, c * sizeof(float));
        for (int j = 0; j < MHC_STREAMS; j++) {
            merged[j] = args->first ? output : merge.post[j] * output;
            for (int i = 0; i < MHC_STREAMS && !args->first; i++)
                merged[j] += merge.mix[i][j] * streams[i * hidden + c];
        }
        for (int j = 0; j < MHC_STREAMS; j++)
            streams[j * hidden + c] = merged[j];
    }
}

/* Works out the next merge and `pre` from the row's GEMM with `fn`. */
static void coefficients(const struct mhc_args *args, size_t row, const float *streams,
                         const float *sums, float *pre) {
    float scale = inverse_rms(streams, MHC_STREAMS * args->hidden, args->norm_eps);
    float logits[MHC_LOGITS];
    for (int i = 0; i < MHC_LOGITS; i++)
        logits[i] = sums[i] * scale * args->weights->scale[min_i32(i / MHC_STREAMS, 2)] +
                    args->weights->base[i];
    for (int i = 0; i < MHC_STREAMS; i++)
        pre[i] = sigmoid(logits[i]) + args->hc_eps;
    memcpy(&args->merges[row], logits + MHC_STREAMS, sizeof *args->merges);
}

static void draw_row(const struct mhc_args *args, size_t row, const float *sums) {
    size_t hidden = args->hidden;
    const float *streams = (const float *)args->streams + row * MHC_STREAMS * hidden;
    float pre[MHC_STREAMS] = {0.25F, 0.25F, 0.25F, 0.25F};
    if (args->weights)
        coefficients(args, row, streams, sums, pre);
    float *input = (float *)args->block_input + row * hidden;
    memset(input, 0, hidden * sizeof(float));
    for (int i = 0; i < MHC_STREAMS; i++)
        add_scaled(input, pre[i], streams + i * hidden, args->hidden);
    rms_norm(input, input, args->norm_weight, args->hidden, args->norm_eps);
    int32_t runs = args->hidden / RUN_VALUES;
    if (args->input_runs)
        runs_encode(args->run_type, input, runs, (char *)args->input_runs + row * runs * RUN_BYTES);
}

void mhc_cpu(struct device *device, const struct mhc_args *args) {
    assemble_cpu(device, &(struct assemble_args){args->block_output, NULL, args->rows});
    for (int32_t row = 0; row < args->rows; row++)
        merge_row(args, row);
    enum { AT_ONCE = 64 };
    int32_t width = MHC_STREAMS * args->hidden;
    for (int32_t first = 0; first < args->rows; first += AT_ONCE) {
        float sums[AT_ONCE][MHC_LOGITS];
        int32_t rows = min_i32(AT_ONCE, args->rows - first);
        if (args->weights)
            gemm_cpu(device, &(struct gemm_args){
                                 .problems = {{&args->weights->fn,
                                               (float *)args->streams + (size_t)first * width,
                                               width, sums, MHC_LOGITS, .float_output = true}},
                                 .m = rows});
        for (int32_t r = 0; r < rows; r++)
            draw_row(args, first + r, sums[r]);
    }
}
