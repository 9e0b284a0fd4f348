/* The processor turns files into images by one model's settings. A client sends its screenshots
 * again with every turn, so the processor remembers the files that it has decoded. Any number of
 * threads may use it at once. */
#ifndef COORDINATOR_IMAGE_PROCESSOR_H
#define COORDINATOR_IMAGE_PROCESSOR_H

#include "coordinator/image/canvas.h"
#include "coordinator/image/image.h"
#include "coordinator/image/processor_config.h"

struct image_processor;

/* `norm_eps` is as in `struct vision_settings`. */
struct image_processor *processor_create(const struct processor_config *config, float norm_eps);

/* Accepts NULL. */
void processor_free(struct image_processor *processor);

/* Returns what the workers must be told. */
struct vision_settings processor_vision_settings(const struct image_processor *processor);

/* If the processor knows the image's file, this fills in the rest of the image, and gives what
 * processor_identify() returned for it. A failure is known too, unless it was for want of memory.
 */
bool processor_recall(struct image_processor *processor, struct image *image,
                      struct status *outcome);

/* Fills in the rest of the image by decoding its file. Like the next function, this is too slow for
 * an event loop. */
struct status processor_identify(struct image_processor *processor, struct image *image);

struct status processor_draw(const struct image_processor *processor, const struct buffer *file,
                             struct canvas *canvas);

#endif
