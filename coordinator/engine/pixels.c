/* Brings the scheduler the pixels that it wants: a thread draws the canvas from the image's file,
 * and the canvas then goes to the workers in parts. */
#include <sys/param.h>

#include "base/alloc.h"
#include "coordinator/engine/state.h"

static void draw(void *context) {
    struct engine *engine = context;
    struct pixel_feed *feed = &engine->feed;
    feed->outcome = processor_draw(engine->model->image_processor, &feed->file, &feed->canvas);
}

static void finish_drawing(void *context, bool drawn) {
    struct engine *engine = context;
    struct pixel_feed *feed = &engine->feed;
    feed->is_drawing = false;
    buffer_free(&feed->file);
    /* The file has decoded before, so only a lack of memory can fail it now. */
    if (drawn && failed(feed->outcome))
        fail_sequences_with_images(
            engine, &feed->identity,
            status_error(STATUS_ABORTED, "an image cannot be read: %s", feed->outcome.message));
    step_soon(engine);
}

static void drop_canvas(struct pixel_feed *feed) {
    free(feed->canvas.pixels);
    feed->canvas = (struct canvas){0};
    feed->sent_bytes = 0;
}

static bool has_canvas_of(const struct pixel_feed *feed, const struct image *image) {
    return image != NULL && !feed->is_drawing && feed->canvas.pixels != NULL &&
           same_key(feed->identity, image->identity);
}

void draw_wanted_pixels(struct engine *engine) {
    struct pixel_feed *feed = &engine->feed;
    const struct image *wanted = scheduler_wanted_pixels(engine->scheduler);
    bool is_drawn = has_canvas_of(feed, wanted);
    if (is_drawn && engine->group.membership->phase == GROUP_IDLE)
        step_soon(engine); /* No result is due that would bring the next part's turn. */
    if (is_drawn || feed->is_drawing)
        return;
    drop_canvas(feed);
    if (wanted == NULL)
        return;
    feed->identity = wanted->identity;
    buffer_append_buffer(&feed->file, &wanted->file);
    feed->is_drawing = true;
    INVARIANT(background_add(feed->thread, (struct task){draw, finish_drawing, engine, NULL}));
}

static void send_part(struct engine *engine) {
    struct pixel_feed *feed = &engine->feed;
    struct pixels part = {.offset = feed->sent_bytes,
                          .length =
                              MIN(canvas_bytes(&feed->canvas) - feed->sent_bytes, MAX_PIXELS_PART),
                          .bytes = feed->canvas.pixels + feed->sent_bytes};
    feed->sent_bytes += part.length;
    membership_send_pixels(engine->group.membership, &part);
    group_act(&engine->group);
}

/* Parts go only between steps, since a worker that is in a step holds only so many messages.
 * Sending takes time too, so while a reply waits for its next token, one part goes before each
 * step. */
void send_wanted_pixels(struct engine *engine) {
    struct pixel_feed *feed = &engine->feed;
    const struct membership *group = engine->group.membership;
    while (group->phase == GROUP_IDLE) {
        const struct image *wanted = scheduler_wanted_pixels(engine->scheduler);
        if (!has_canvas_of(feed, wanted))
            return;
        bool is_last = feed->sent_bytes + MAX_PIXELS_PART >= canvas_bytes(&feed->canvas);
        scheduler_note_canvas(engine->scheduler, is_last ? wanted : NULL);
        send_part(engine);
        if (is_last)
            drop_canvas(feed);
        if (scheduler_is_decoding(engine->scheduler))
            return;
    }
}

void renew_pixel_feed(struct engine *engine) {
    const struct membership *group = engine->group.membership;
    engine->feed.sent_bytes = 0;
    engine->lacks_tower = false;
    for (int32_t rank = 0; rank < group->count; rank++)
        engine->lacks_tower |= !group->members[rank].offer.has_vision;
    if (engine->lacks_tower)
        fail_sequences_with_images(engine, NULL, status_error(STATUS_ABORTED, NO_TOWER));
    else if (engine->feed.thread == NULL)
        engine->feed.thread = background_create(event_get_base(engine->next_step));
}

void close_pixel_feed(struct engine *engine) {
    if (engine->feed.thread != NULL)
        background_free(engine->feed.thread);
    drop_canvas(&engine->feed);
}
