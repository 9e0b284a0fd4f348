#include "coordinator/cli/image_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

static struct status read_bytes(const char *path, struct buffer *bytes) {
    FILE *file = fopen(path, "rbe");
    if (file == NULL)
        return status_error(STATUS_IO, "%s", strerror(errno));
    bytes->capacity = MAX_IMAGE_FILE_BYTES + 1;
    bytes->bytes = allocate(bytes->capacity, 1);
    bytes->length = fread(bytes->bytes, 1, bytes->capacity, file);
    int error = ferror(file) ? errno : 0;
    fclose(file);
    if (error != 0)
        return status_error(STATUS_IO, "%s", strerror(error));
    if (bytes->length > MAX_IMAGE_FILE_BYTES)
        return status_error(STATUS_EXHAUSTED, "it is over %d MiB", MAX_IMAGE_FILE_BYTES >> 20);
    return status_ok();
}

struct status read_image_file(const struct model *model, const char *path, struct image *image) {
    TRY(status_within(model->blindness, "this model reads only text"));
    *image = (struct image){0};
    struct status status = read_bytes(path, &image->file);
    if (!failed(status))
        status = processor_identify(model->image_processor, image);
    if (failed(status))
        buffer_free(&image->file);
    return status;
}
