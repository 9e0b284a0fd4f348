#ifndef PROTO_MODEL_VISION_CONFIG_H
#define PROTO_MODEL_VISION_CONFIG_H

#include "proto/model/config_fields.h"
#include "proto/model/shape.h"

/* Reads the tower of a config whose text model is already in `shape`. A failure leaves `shape` as
 * it was. */
struct status read_vision_config(const json_t *config, struct model_shape *shape);

#endif
