/* An engine's settings, as the command line gives them, and the group that they ask for. */
#ifndef COORDINATOR_ENGINE_CONFIG_H
#define COORDINATOR_ENGINE_CONFIG_H

#include "coordinator/engine/model.h"
#include "coordinator/group/group.h"
#include "coordinator/tuning/split_thresholds.h"
#include "proto/precision.h"

enum {
    MAX_QUEUED_REQUESTS = 256,
    CONTEXT_AUTOMATIC = 0,
    SPLIT_AUTOMATIC = -2,
    SNAPSHOTS_AUTOMATIC = -1,
    EXPERTS_RACED = EXPERTS_BY_SIZE
};

enum device_choice { DEVICE_CHOICE_AUTO, DEVICE_CHOICE_CPU, DEVICE_CHOICE_CUDA };

enum vision_choice { VISION_AUTOMATIC, VISION_ON, VISION_OFF };

/* These name the values of the two enums above, and end with NULL. */
extern const char *const DEVICE_CHOICES[], *const VISION_CHOICES[];

struct engine_config {
    int32_t ranks, slots, chunk;
    int32_t context;                           /* or CONTEXT_AUTOMATIC */
    int32_t max_tokens;                        /* for sequences that set none; or TOKENS_UNSET */
    int32_t split_rows_from, split_pools_from; /* or SPLIT_NEVER or SPLIT_AUTOMATIC */
    int32_t device;                            /* enum device_choice */
    int32_t vision;                            /* enum vision_choice */
    int32_t drafts;
    int32_t snapshots;              /* at most; or SNAPSHOTS_AUTOMATIC */
    int32_t cache_tokens;           /* at most; or 0 */
    int32_t expert_form;            /* enum expert_form, or EXPERTS_RACED */
    int32_t overlap_from;           /* rows, or SPLIT_NEVER */
    int32_t sequence_parallel_from; /* rows, or SPLIT_NEVER */
    int32_t attention_layout;       /* enum attention_layout */
    int32_t gather;                 /* enum gather_method */
    int32_t small_gathers;          /* enum small_gathers_choice */
    int32_t check_kernels;          /* enum check_kernels */
    struct precision precision;
    int32_t recovery_interval;
    double hold_s; /* how long a sequence waits for a group that is loading or short of ranks */
    double step_deadline_s, rejoin_wait_s, token_budget_ms, cache_disk_gib;
    uint64_t campaign;             /* See `struct assignment`. */
    struct channel_config channel; /* without its command's model, device and precision */
};

/* Describes the group that an engine would open. The model need not have its tokenizer. */
struct status engine_group_config(const struct model *model, const struct engine_config *config,
                                  struct group_config *group);

#endif
