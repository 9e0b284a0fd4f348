#include "coordinator/api/attachments.h"

#include "coordinator/api/request_fields.h"
#include "coordinator/image/data_url.h"

struct reading {
    struct fields *body;
    struct api_request *request;
    struct status blindness; /* This is why the model takes no images, if it takes none. */
    int32_t images;
    int64_t pixels, tokens;
};

/* The APIs, and the tools whose results they carry, each have their own name for this field. It may
 * be one object deep. */
static const json_t *find_source(const json_t *part, int32_t depth) {
    static const char *const names[] = {"image_url", "source", "image", "data",
                                        "base64",    "url",    "path"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const json_t *value = json_object_get(part, names[i]);
        if (json_is_object(value) && depth == 0)
            value = find_source(value, 1);
        if (json_is_string(value))
            return value;
    }
    return NULL;
}

static struct status read_file(const json_t *part, struct buffer *file) {
    const json_t *source = find_source(part, 0);
    if (source != NULL)
        return read_data_url(json_string_value(source), json_string_length(source), file);
    if (json_is_string(json_object_get(part, "file_id")) ||
        json_is_string(json_object_get(json_object_get(part, "source"), "file_id")))
        return status_error(STATUS_UNSUPPORTED, "it names a file_id, and this server stores no "
                                                "files; send the file itself, as base64");
    return status_error(STATUS_INVALID, "it holds neither base64 nor a data: URL");
}

/* Two failures say nothing about the image, and so end the reading of the whole body. This marks
 * them in the body, as `needs_decoding` and `lacks_memory`. */
static struct status identify(struct reading *reading, struct image *image) {
    struct image_processor *processor = reading->request->model->image_processor;
    struct status outcome;
    if (processor_recall(processor, image, &outcome))
        return outcome;
    reading->body->needs_decoding = reading->body->defers_decoding;
    if (reading->body->needs_decoding)
        return status_error(STATUS_ABORTED, "it has yet to be decoded");
    outcome = processor_identify(processor, image);
    reading->body->lacks_memory = outcome.code == STATUS_IO;
    return outcome;
}

static struct status check_limits(const struct reading *reading) {
    if (reading->images == MAX_REQUEST_IMAGES)
        return status_error(STATUS_EXHAUSTED, "a request may have only %d images",
                            MAX_REQUEST_IMAGES);
    if (reading->pixels >= MAX_REQUEST_MEGAPIXELS * INT64_C(1000000))
        return status_error(STATUS_EXHAUSTED, "a request's images may have only %d megapixels",
                            MAX_REQUEST_MEGAPIXELS);
    return status_ok();
}

static struct status read_image(struct reading *reading, struct attachment *attachment) {
    TRY(reading->blindness);
    if (attachment->kind != ATTACHMENT_IMAGE)
        return status_error(STATUS_UNSUPPORTED, "this server reads only text and still images");
    TRY(check_limits(reading));
    struct image image = {0};
    struct status status = read_file(attachment->part, &image.file);
    if (!failed(status))
        status = identify(reading, &image);
    reading->images++;
    reading->pixels += image.source_pixels;
    reading->tokens += image_tokens(&image);
    if (failed(status))
        buffer_free(&image.file);
    else
        attachment->image = keep_image(&reading->request->conversation, image);
    return status;
}

/* The model is told nothing of the server's own settings and files. */
static void leave_out(const struct reading *reading, struct attachment *attachment,
                      const struct status *cause) {
    put_omission(&attachment->omission, attachment->kind == ATTACHMENT_IMAGE ? "image" : "file",
                 failed(reading->blindness) ? READS_ONLY_TEXT : cause->message);
}

static struct status refuse(const struct reading *reading, const struct chat_message *message,
                            const struct attachment *attachment, struct status cause) {
    int32_t number = 1;
    for (const struct attachment *other = message->attachments; other < attachment; other++)
        number += other->kind == attachment->kind;
    if (failed(reading->blindness))
        cause = status_within(cause, READS_ONLY_TEXT);
    reading->body->last = reading->request->dialect->prompt_field;
    return status_within(cause, "%s[%d]: %s %d", reading->body->last, message->item,
                         attachment->kind == ATTACHMENT_IMAGE ? "image" : "video", number);
}

/* Returns the item of the history that is the user's last, or NO_ITEM if it has been answered. */
static int32_t newest_user_item(const struct conversation *conversation) {
    bool continues = conversation->ending == ENDING_CONTINUE ||
                     conversation->ending == ENDING_CONTINUE_REASONING;
    for (int32_t i = conversation->message_count - 1 - continues; i >= 0; i--) {
        const struct chat_message *message = &conversation->messages[i];
        if (message->role == ROLE_USER)
            return message->item;
        if (message->role == ROLE_ASSISTANT)
            break;
    }
    return NO_ITEM;
}

static struct status read_message(struct reading *reading, struct chat_message *message,
                                  bool is_newest) {
    struct token_list *prompt = &reading->request->prompts[0];
    for (int32_t i = message->attachment_count - 1; i >= 0 && !prompt->cut; i--) {
        struct attachment *attachment = &message->attachments[i];
        struct status status = read_image(reading, attachment);
        if (reading->body->needs_decoding || reading->body->lacks_memory)
            return status;
        if (failed(status) && is_newest && attachment->kind != ATTACHMENT_FILE)
            return refuse(reading, message, attachment, status);
        if (failed(status))
            leave_out(reading, attachment, &status);
        /* The limit is 0 once the client has left. */
        prompt->cut = prompt->limit != NULL && reading->tokens >= *prompt->limit;
    }
    return status_ok();
}

/* The newest come first, so that it is the oldest that a limit leaves out. */
struct status read_attachments(struct fields *body, struct api_request *request) {
    struct reading reading = {.body = body, .request = request};
    reading.blindness = request->model->blindness;
    if (!failed(reading.blindness) && body->lacks_tower)
        reading.blindness =
            status_error(STATUS_UNSUPPORTED,
                         "its checkpoint has no vision tower, or that did not fit in memory");
    struct conversation *conversation = &request->conversation;
    int32_t newest = newest_user_item(conversation);
    for (int32_t i = conversation->message_count - 1; i >= 0; i--) {
        struct chat_message *message = &conversation->messages[i];
        TRY(read_message(&reading, message, message->role == ROLE_USER && message->item == newest));
    }
    return status_ok();
}
