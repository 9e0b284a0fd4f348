/* GLM-5.3-Flash's own shape, for benchmarks that run without its checkpoint. */
#ifndef PROTO_MODEL_REAL_SHAPE_H
#define PROTO_MODEL_REAL_SHAPE_H

#include "proto/model/shape.h"

#define REAL_MODEL_NAME "GLM-5.3-Flash"

enum { REAL_LAYERS = 45, REAL_DENSE_LAYERS = 3 };

/* Gives the real model's first `layers` layers, of which `dense_layers` have no experts. */
struct model_shape real_shape(int32_t layers, int32_t dense_layers);

/* Says whether this is the whole of the real model, with or without a vision tower. */
bool shape_is_real(const struct model_shape *shape);

#endif
