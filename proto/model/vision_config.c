#include "proto/model/vision_config.h"

enum { ROPE_THETA = 10000 };

static const struct setting VISION_SETTINGS[] = {
    {"attention_bias", "true", false},
    {"hidden_act", "\"silu\"", false},
    {"in_channels", "3", false},
    {"patch_size", "14", false},
    {"spatial_merge_size", "2", false},
    {"temporal_patch_size", "2", false},
    {0},
};

static const struct setting ROPE_SETTINGS[] = {{"rope_type", "\"axial\"", false}, {0}};

static struct status check_rope(const json_t *rope) {
    const json_t *theta = json_object_get(rope, "rope_theta");
    if (theta != NULL && json_number_value(theta) != ROPE_THETA)
        return refuse_field("rope_theta", theta, "10000");
    return check_settings(rope, ROPE_SETTINGS);
}

static struct status read_tower(const json_t *tower, int32_t hidden, struct vision_shape *vision) {
    TRY(check_settings(tower, VISION_SETTINGS));
    TRY(check_rope(json_object_get(tower, "rope_parameters")));
    TRY(read_size(tower, "depth", 1, MAX_VISION_DEPTH, &vision->depth));
    TRY(read_size(tower, "hidden_size", WIDTH_GRANULE, MAX_VISION_WIDTH, &vision->width));
    vision->heads = vision->width / VISION_HEAD_DIM;
    TRY(check_size(tower, "num_heads", vision->heads));
    TRY(read_size(tower, "intermediate_size", WIDTH_GRANULE, MAX_WIDTH, &vision->mlp_width));
    TRY(read_size(tower, "projection_intermediate_size", WIDTH_GRANULE, MAX_WIDTH,
                  &vision->merger_width));
    vision->output_width = hidden;
    TRY(check_size(tower, "out_hidden_size", hidden));
    TRY(read_positive(tower, "rms_norm_eps", &vision->norm_eps));
    return read_positive(tower, "swiglu_limit", &vision->swiglu_limit);
}

struct status read_vision_config(const json_t *config, struct model_shape *shape) {
    const json_t *tower = json_object_get(config, "vision_config");
    if (!json_is_object(tower))
        return refuse_field("vision_config", tower, "an object");
    struct vision_shape vision;
    TRY(status_within(read_tower(tower, shape->hidden, &vision), "vision_config"));
    int32_t last = shape->vocabulary - 1;
    TRY(read_size(config, "image_token_id", 1, last, &vision.image_token));
    TRY(read_size(config, "image_start_token_id", 1, last, &vision.image_start_token));
    TRY(read_size(config, "image_end_token_id", 1, last, &vision.image_end_token));
    shape->vision = vision;
    return status_ok();
}
