/* What the coordinator needs of a checkpoint: everything but the weights. A model never changes
 * once it is open, so any thread may read it. */
#ifndef COORDINATOR_ENGINE_MODEL_H
#define COORDINATOR_ENGINE_MODEL_H

#include "coordinator/image/processor.h"
#include "coordinator/text/grammar/grammar.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "proto/model/shape.h"

struct model {
    char *dir;  /* absolute; NULL if the model has no files */
    char *name; /* in the Hugging Face cache, or else the last part of `dir` */
    struct model_shape shape;
    bool has_random_weights;     /* The workers make them up, and the model has no tokenizer. */
    struct tokenizer *tokenizer; /* NULL until model_read_text() */
    struct grammar_compiler *grammar_compiler; /* likewise; one thread alone may compile */
    /* The first `stop_token_count` are the checkpoint's own. The rest, up to `turn_end_count`, are
     * the markers that end a turn and that its list leaves out. */
    int32_t stop_tokens[MAX_STOP_TOKENS], stop_token_count, turn_end_count;
    double temperature, top_p;               /* for requests that set none */
    struct image_processor *image_processor; /* NULL if the model takes no images */
    struct status blindness;                 /* This says why it takes none. */
};

/* A model is opened in two stages: the shape, and then the tokenizer, stop tokens and defaults.
 * `given` is as --model takes it. The model must be closed unless the first stage fails. */
struct status model_open_shape(const char *given, struct model *model);
struct status model_read_text(struct model *model);

/* Reads only the stop tokens and defaults, for a folder without a tokenizer. */
struct status model_read_defaults(struct model *model);

/* Opens a model of which only the shape is real: that of `given`, or with NULL, GLM-5.3-Flash's.
 * It has only the first `layers` layers, unless that is 0. After a failure there is nothing to
 * close. */
struct status model_open_random(const char *given, int32_t layers, struct model *model);

/* Lets the model take images, unless its files describe no tower and processor that Lockstep has.
 * That is no failure, since text needs neither. `norm_eps` is as in `struct vision_settings`. */
void model_open_vision(struct model *model, float norm_eps);

void model_close(struct model *model);

/* `id` is any below the vocabulary. The head's spare rows have no bytes, and nor has any
 * token of random weights. */
struct token model_token(const struct model *model, int32_t id);

/* Returns the id by which clients know a prompt's token. All images have the same one. */
static inline int32_t vocabulary_id(const struct model *model, int32_t token) {
    return is_image_token(token) ? model->shape.vision.image_token : token;
}

#endif
