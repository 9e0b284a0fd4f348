#include "worker/weights/checkpoint/binding.h"

#include <inttypes.h>

#include "kernels/gemm/exl3/exl3.h"
#include "worker/weights/checkpoint/csf32.h"

#define WEIGHT "weight"

enum { MAX_MODULE_TENSORS = 64 };

/* The tensors whose names begin with `prefix`, which ends in a dot. */
struct module {
    const struct checkpoint *checkpoint;
    char prefix[MAX_NAME_BYTES];
    const struct stored_tensor *tensors;
    size_t count;
    uint64_t taken; /* a bit for each */
};

/* Beginnings of the names of tensors that change what a weight means. */
static const struct {
    const char *suffix, *meaning;
} FOREIGN[] = {
    {"weight_scale.csf0_", "the csf0 scales of a Jammed or NZ5 pack"},
    {"weight_scale.nvfp4_csf_", "the older csf scale encoding"},
    {"scales", "MLX, AWQ or GPTQ quantisation"},
    {"biases", "MLX quantisation"},
    {"qweight", "AWQ or GPTQ quantisation"},
    {"pre_quant_scale", "AWQ smoothing"},
    {"svdquant", "SVDQuant"},
    {"rank0.", "EXL3 that is already sliced for ranks"},
};

static bool begins(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *suffix_of(const struct module *module, size_t index) {
    return module->tensors[index].name + strlen(module->prefix);
}

static const struct stored_tensor *take(struct module *module, const char *suffix) {
    for (size_t i = 0; i < module->count; i++) {
        if (strcmp(suffix_of(module, i), suffix) == 0) {
            module->taken |= UINT64_C(1) << i;
            return &module->tensors[i];
        }
    }
    return NULL;
}

static struct status missing(const struct checkpoint *checkpoint, const char *name,
                             const char *suffix) {
    return status_error(STATUS_INVALID, "the checkpoint in %s lacks the tensor %s%s",
                        checkpoint->dir, name, suffix);
}

static struct status require(struct module *module, const char *suffix,
                             const struct stored_tensor **tensor) {
    *tensor = take(module, suffix);
    return *tensor ? status_ok() : missing(module->checkpoint, module->prefix, suffix);
}

static struct status wrong_shape(const struct stored_tensor *tensor, const char *wanted) {
    char text[MAX_DIMENSIONS * 24] = "";
    for (int32_t i = 0, at = 0; i < tensor->dimensions; i++)
        at += snprintf(text + at, sizeof text - at, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    return status_error(STATUS_INVALID, "%s: tensor %s has shape [%s], but config.json implies %s",
                        tensor->file->path, tensor->name, text, wanted);
}

static struct status not_the_shape(const struct stored_tensor *tensor, int64_t rows,
                                   int64_t columns) {
    char wanted[48];
    snprintf(wanted, sizeof wanted, "[%" PRId64 ", %" PRId64 "]", rows, columns);
    return wrong_shape(tensor, wanted);
}

/* Sizes of 1 are ignored: packs spell scalars, taps and scales with and without them. */
static struct status check_shape(const struct stored_tensor *tensor, int64_t rows,
                                 int64_t columns) {
    int64_t wanted[2] = {rows > 1 ? rows : columns, rows > 1 ? columns : 1};
    int32_t seen = 0;
    bool same = true;
    for (int32_t i = 0; i < tensor->dimensions; i++)
        if (tensor->shape[i] != 1)
            same = same && seen < 2 && tensor->shape[i] == wanted[seen++];
    return same && (seen == 2 || wanted[seen] == 1) ? status_ok()
                                                    : not_the_shape(tensor, rows, columns);
}

static struct status wrong_type(const struct stored_tensor *tensor, const char *wanted) {
    return status_error(STATUS_UNSUPPORTED, "%s: tensor %s has type %s, where %s is needed",
                        tensor->file->path, tensor->name, tensor->dtype_name, wanted);
}

static struct status check_type(const struct stored_tensor *tensor, enum safetensors_dtype dtype) {
    return tensor->dtype == dtype ? status_ok() : wrong_type(tensor, dtype_name(dtype));
}

static struct status require_as(struct module *module, const char *suffix,
                                enum safetensors_dtype dtype, int64_t rows, int64_t columns,
                                const struct stored_tensor **tensor) {
    TRY(require(module, suffix, tensor));
    TRY(check_type(*tensor, dtype));
    return check_shape(*tensor, rows, columns);
}

enum matrix_format float_format(const struct stored_tensor *tensor) {
    return tensor->dtype == SAFETENSORS_BF16
               ? FORMAT_BF16
               : (tensor->dtype == SAFETENSORS_F16 ? FORMAT_F16 : FORMAT_F32);
}

static struct status check_float_type(const struct stored_tensor *tensor) {
    if (float_format(tensor) == FORMAT_F32 && tensor->dtype != SAFETENSORS_F32)
        return wrong_type(tensor, "BF16, F16 or F32");
    return status_ok();
}

static struct status check_floats(const struct stored_tensor *tensor, int64_t rows,
                                  int64_t columns) {
    TRY(check_float_type(tensor));
    return check_shape(tensor, rows, columns);
}

static struct status bind_convolution(struct module *module, struct binding *binding) {
    struct stored_matrix *stored = &binding->stored;
    TRY(require(module, WEIGHT, &binding->values));
    const struct stored_tensor *tensor = binding->values;
    TRY(check_float_type(tensor));
    stored->format = float_format(tensor);
    int32_t last = tensor->dimensions - 1, side = stored->kernel_side;
    if (last >= 3 && tensor->shape[0] == stored->rows && tensor->shape[last - 1] == side &&
        tensor->shape[last] == side &&
        tensor->bytes == format_value_bytes(stored->format, stored->rows, stored->inputs))
        return status_ok();
    char wanted[96];
    snprintf(wanted, sizeof wanted, "[%d, ..., %d, %d] with %d inputs", stored->rows, side, side,
             stored->inputs);
    return wrong_shape(tensor, wanted);
}

static struct status bind_plain(struct binding *binding) {
    binding->stored.format = float_format(binding->values);
    return check_floats(binding->values, binding->stored.rows, binding->stored.inputs);
}

static struct status bind_fp8(struct module *module, struct binding *binding) {
    int32_t rows = binding->stored.rows, inputs = binding->stored.inputs;
    TRY(check_shape(binding->values, rows, inputs));
    if (!(binding->scales = take(module, "weight_scale")))
        TRY(require(module, "weight_scale_inv", &binding->scales));
    const struct stored_tensor *scales = binding->scales;
    if (scales->dtype == SAFETENSORS_U8 || scales->dtype == SAFETENSORS_E8M0) {
        binding->stored.format = FORMAT_MXFP8;
        return check_shape(scales, rows, inputs / MXFP8_INPUTS);
    }
    binding->stored.format = FORMAT_FP8;
    int32_t down = ceil_div(rows, FP8_BLOCK), across = inputs / FP8_BLOCK;
    /* A column of scales, one for each of 32 rows, must not pass for a row of 32 blocks. */
    if (scales->dimensions > 0 && scales->shape[0] != down)
        return not_the_shape(scales, down, across);
    return check_floats(scales, down, across);
}

static struct status bind_csf32(struct module *module, struct binding *binding) {
    int32_t rows = binding->stored.rows, columns = binding->stored.inputs / NVFP4_INPUTS;
    const struct stored_tensor **parts = binding->csf32;
    TRY(require_as(module, "weight_scale.csf32_bases", SAFETENSORS_U8, 1, rows, &parts[CSF_BASES]));
    if (rows % CSF32_BLOCK_ROWS != 0)
        return status_error(STATUS_UNSUPPORTED, "%s: tensor %s packs %d rows, no multiple of %d",
                            parts[CSF_BASES]->file->path, parts[CSF_BASES]->name, rows,
                            CSF32_BLOCK_ROWS);
    TRY(require_as(module, "weight_scale.csf32_codes", SAFETENSORS_U8, 1,
                   (int64_t)rows * columns / 2, &parts[CSF_CODES]));
    TRY(require_as(module, "weight_scale.csf32_page_bases", SAFETENSORS_U32, 1,
                   csf32_pages(rows, columns), &parts[CSF_PAGE_BASES]));
    TRY(require_as(module, "weight_scale.csf32_offsets", SAFETENSORS_U16, 1,
                   csf32_offsets(rows, columns), &parts[CSF_OFFSETS]));
    TRY(require(module, "weight_scale.csf32_exceptions", &parts[CSF_EXCEPTIONS]));
    TRY(check_type(parts[CSF_EXCEPTIONS], SAFETENSORS_U16));
    if (parts[CSF_EXCEPTIONS]->bytes > sizeof(uint16_t) * rows * columns)
        return wrong_shape(parts[CSF_EXCEPTIONS], "no more exceptions than scales");
    return status_ok();
}

static bool has_csf32(const struct module *module) {
    for (size_t i = 0; i < module->count; i++)
        if (begins(suffix_of(module, i), "weight_scale.csf32_"))
            return true;
    return false;
}

/* ModelOpt multiplies by its global scale, and compressed-tensors divides. */
static struct status bind_nvfp4(struct module *module, bool divides, struct binding *binding) {
    int32_t rows = binding->stored.rows, inputs = binding->stored.inputs;
    binding->stored.format = FORMAT_NVFP4;
    TRY(check_type(binding->values, SAFETENSORS_U8));
    TRY(check_shape(binding->values, rows, inputs / 2));
    if (has_csf32(module))
        TRY(bind_csf32(module, binding));
    else
        TRY(require_as(module, "weight_scale", SAFETENSORS_E4M3, rows, inputs / NVFP4_INPUTS,
                       &binding->scales));
    const struct stored_tensor **scale = divides ? &binding->divisor : &binding->multiplier;
    TRY(require(module, divides ? "weight_global_scale" : "weight_scale_2", scale));
    return check_floats(*scale, 1, 1);
}

static struct status check_trellis(struct binding *binding) {
    const struct stored_tensor *trellis = binding->values;
    struct stored_matrix *stored = &binding->stored;
    TRY(check_type(trellis, SAFETENSORS_I16));
    int32_t down = stored->inputs / EXL3_TILE, across = stored->rows / EXL3_TILE;
    if (trellis->dimensions != 3 || trellis->shape[0] != down || trellis->shape[1] != across) {
        char wanted[48];
        snprintf(wanted, sizeof wanted, "[%d, %d, 16 x bits]", down, across);
        return wrong_shape(trellis, wanted);
    }
    int64_t bits = trellis->shape[2] / EXL3_TILE;
    if (trellis->shape[2] % EXL3_TILE != 0 || bits < EXL3_MIN_BITS || bits > EXL3_MAX_BITS)
        return status_error(STATUS_UNSUPPORTED,
                            "%s: tensor %s has %g bits a weight; EXL3 is read with %d to %d whole "
                            "bits",
                            trellis->file->path, trellis->name,
                            (double)trellis->shape[2] / EXL3_TILE, EXL3_MIN_BITS, EXL3_MAX_BITS);
    stored->bits = (int32_t)bits;
    return status_ok();
}

static struct status bind_exl3(struct module *module, struct binding *binding) {
    struct stored_matrix *stored = &binding->stored;
    stored->format = FORMAT_EXL3;
    stored->rows = (int32_t)round_up(stored->rows, EXL3_RUN);
    TRY(check_trellis(binding));
    const struct stored_tensor *signs = take(module, "su");
    if (signs || (signs = take(module, "sv")))
        return status_error(STATUS_UNSUPPORTED,
                            "%s: tensor %s holds the packed signs of early EXL3; use a pack with "
                            "suh and svh",
                            signs->file->path, signs->name);
    TRY(require_as(module, "suh", SAFETENSORS_F16, 1, stored->inputs, &binding->suh));
    TRY(require_as(module, "svh", SAFETENSORS_F16, 1, stored->rows, &binding->svh));
    take(module, WEIGHT); /* a pack that is laid over another may keep the original */
    if ((binding->marker = take(module, "mcg")))
        stored->codebook = CODEBOOK_MCG;
    else if ((binding->marker = take(module, "mul1")))
        stored->codebook = CODEBOOK_MUL1;
    else
        return status_ok();
    TRY(check_type(binding->marker, SAFETENSORS_I32));
    return check_shape(binding->marker, 1, 1);
}

static struct status refuse_foreign(const struct module *module) {
    for (size_t i = 0; i < module->count; i++)
        for (size_t kind = 0; kind < sizeof FOREIGN / sizeof *FOREIGN; kind++)
            if (begins(suffix_of(module, i), FOREIGN[kind].suffix))
                return status_error(
                    STATUS_UNSUPPORTED, "%s: tensor %s belongs to %s, which Lockstep does not read",
                    module->tensors[i].file->path, module->tensors[i].name, FOREIGN[kind].meaning);
    return status_ok();
}

/* Beside a trellis, an unknown tensor may mark an unknown codebook. Elsewhere packs keep scales for
 * activations and caches under many names, which do not matter. */
static bool matters(const char *suffix, const struct stored_matrix *stored) {
    if (strcmp(suffix, "bias") == 0)
        return stored->rows > 1 && !stored->has_bias;
    if (stored->format == FORMAT_EXL3)
        return strcmp(suffix, "e_score_correction_bias") != 0;
    return begins(suffix, WEIGHT) && strcmp(suffix, "weight_shape") != 0 &&
           !begins(suffix, "weight_quantizer.");
}

static struct status refuse_leftovers(const struct module *module,
                                      const struct stored_matrix *stored) {
    for (size_t i = 0; i < module->count; i++)
        if (!(module->taken >> i & 1) && matters(suffix_of(module, i), stored))
            return status_error(STATUS_UNSUPPORTED,
                                "%s: tensor %s has no known meaning beside %s weights",
                                module->tensors[i].file->path, module->tensors[i].name,
                                format_name(stored->format));
    return status_ok();
}

static struct status bind_format(struct module *module, struct binding *binding) {
    if (binding->stored.kernel_side > 0)
        return bind_convolution(module, binding);
    bool may_be_quantised = binding->stored.inputs % FP8_BLOCK == 0;
    if (may_be_quantised && (binding->values = take(module, "trellis")))
        return bind_exl3(module, binding);
    if (may_be_quantised && (binding->values = take(module, "weight_packed")))
        return bind_nvfp4(module, true, binding);
    const char *expected = take(module, "suh")                   ? "trellis"
                           : take(module, "weight_global_scale") ? "weight_packed"
                                                                 : WEIGHT;
    if (strcmp(expected, WEIGHT) != 0)
        return missing(module->checkpoint, module->prefix, expected);
    TRY(require(module, WEIGHT, &binding->values));
    if (may_be_quantised && binding->values->dtype == SAFETENSORS_E4M3)
        return bind_fp8(module, binding);
    if (may_be_quantised && binding->values->dtype == SAFETENSORS_U8)
        return bind_nvfp4(module, false, binding);
    return bind_plain(binding);
}

static void open_module(struct module *module, const char *name, size_t length, const char *more) {
    snprintf(module->prefix, sizeof module->prefix, "%.*s%s", (int)length, name, more);
    module->tensors = checkpoint_under(module->checkpoint, module->prefix, &module->count);
}

/* ExLlamaV3 stores KDA's q, k and v one above the other, in projections and convolutions alike. */
static void try_fused(struct module *module, const char *name, struct binding *binding) {
    static const char PARTS[] = "qkv", BLOCK[] = "self_attn.";
    const char *part = strstr(name, BLOCK);
    if (!part || !strchr(PARTS, *(part += strlen(BLOCK))))
        return;
    bool projects = strcmp(part + 1, "_proj." WEIGHT) == 0;
    if (!projects && strcmp(part + 1, "_conv1d." WEIGHT) != 0)
        return;
    struct module fused = *module;
    open_module(&fused, name, part - name, projects ? "qkv_proj." : "conv1d.");
    if (fused.count == 0)
        return;
    *module = fused;
    binding->first_row = (int32_t)(strchr(PARTS, *part) - PARTS) * binding->stored.rows;
    binding->stored.rows *= (int32_t)strlen(PARTS);
}

struct status bind_matrix(const struct checkpoint *checkpoint, const struct stored_matrix *matrix,
                          struct binding *binding) {
    const char *name = matrix->name, *dot = strrchr(name, '.');
    *binding = (struct binding){.stored = {.name = name,
                                           .rows = matrix->rows,
                                           .inputs = matrix->inputs,
                                           .has_bias = matrix->has_bias,
                                           .kernel_side = matrix->kernel_side}};
    if (!dot || strcmp(dot + 1, WEIGHT) != 0) {
        binding->values = checkpoint_find(checkpoint, name, "");
        return binding->values ? bind_plain(binding) : missing(checkpoint, name, "");
    }
    struct module module = {.checkpoint = checkpoint};
    open_module(&module, name, dot + 1 - name, "");
    if (module.count == 0)
        try_fused(&module, name, binding);
    TRY(refuse_foreign(&module));
    if (module.count > MAX_MODULE_TENSORS)
        return status_error(STATUS_UNSUPPORTED, "the checkpoint in %s has %zu tensors named %s*",
                            checkpoint->dir, module.count, module.prefix);
    TRY(bind_format(&module, binding));
    return refuse_leftovers(&module, &binding->stored);
}
