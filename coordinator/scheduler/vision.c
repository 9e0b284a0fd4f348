#include "coordinator/scheduler/vision.h"

#include <string.h>
#include <sys/param.h>

enum { NO_ROOM = -1 };

struct want {
    const struct sequence *sequence;
    const struct prompt_image *placed;
};

/* These are the images that the next chunks will read, the most urgent first. Each sequence's next
 * image comes first, by age. Later ones follow, so that one chunk can span several small images. */
struct wants {
    struct want items[MAX_EMBEDDED_IMAGES];
    int32_t count, next_images;
};

static int32_t end_of(const struct prompt_image *placed) {
    return placed->position + image_tokens(placed->image);
}

/* Returns the index of the first image that the sequence has not read to its end. */
static int32_t first_unread(const struct sequence *sequence) {
    const struct prompt_images *images = &sequence->spec.images;
    int32_t index = 0;
    while (index < images->count && end_of(&images->items[index]) <= sequence->length)
        index++;
    return index;
}

/* Returns false if the sequence has no such image within a chunk, or the list is full. */
static bool add_want(const struct scheduler *scheduler, const struct sequence *sequence,
                     int32_t index, struct wants *wants) {
    const struct prompt_images *images = &sequence->spec.images;
    if (index >= images->count || wants->count == MAX_EMBEDDED_IMAGES ||
        images->items[index].position >= sequence->length + scheduler->config.chunk)
        return false;
    wants->items[wants->count++] = (struct want){sequence, &images->items[index]};
    return true;
}

/* A sequence that has ended may have lost its images to its owner. */
static void list_wants(const struct scheduler *scheduler, struct wants *wants) {
    wants->count = 0;
    const struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (!sequence->ended && !sequence->decoding)
            add_want(scheduler, sequence, first_unread(sequence), wants);
    }
    wants->next_images = wants->count;
    for (int32_t i = 0; i < wants->next_images; i++) {
        sequence = wants->items[i].sequence;
        int32_t index = first_unread(sequence) + 1;
        while (add_want(scheduler, sequence, index, wants))
            index++;
    }
}

/* Returns the image's first place in the list, or the list's length if it has none. */
static int32_t place_of(const struct wants *wants, struct cache_key identity) {
    int32_t place = 0;
    while (place < wants->count && !same_key(wants->items[place].placed->image->identity, identity))
        place++;
    return place;
}

static const struct embedded_image *find_embedded(const struct vision_state *vision,
                                                  const struct image *image) {
    for (int32_t i = 0; i < vision->embedded_count; i++)
        if (same_key(vision->embedded[i].identity, image->identity))
            return &vision->embedded[i];
    return NULL;
}

static bool is_finished(const struct scheduler *scheduler, const struct embedded_image *embedded) {
    return embedded->pieces_planned == vision_pieces(&scheduler->config.tower);
}

/* Returns the place of the most urgent image that the tower has not begun, or the list's length. */
static int32_t first_missing(const struct vision_state *vision, const struct wants *wants) {
    int32_t place = 0;
    while (place < wants->count && find_embedded(vision, wants->items[place].placed->image) != NULL)
        place++;
    return place;
}

static bool is_on_canvas(const struct vision_state *vision, const struct image *image) {
    return vision->has_canvas && same_key(vision->canvas, image->identity);
}

const struct image *scheduler_wanted_pixels(const struct scheduler *scheduler) {
    struct wants wants;
    list_wants(scheduler, &wants);
    int32_t place = first_missing(&scheduler->vision, &wants);
    const struct image *image = place < wants.count ? wants.items[place].placed->image : NULL;
    return image != NULL && !is_on_canvas(&scheduler->vision, image) ? image : NULL;
}

void scheduler_note_canvas(struct scheduler *scheduler, const struct image *image) {
    scheduler->vision.has_canvas = image != NULL;
    if (image != NULL)
        scheduler->vision.canvas = image->identity;
}

void reset_vision(struct scheduler *scheduler) {
    scheduler->vision = (struct vision_state){.pacer.budget_us = scheduler->config.budget_us};
}

void drop_unwanted_embeddings(struct scheduler *scheduler) {
    struct vision_state *vision = &scheduler->vision;
    struct wants wants;
    list_wants(scheduler, &wants);
    int32_t kept = 0;
    for (int32_t i = 0; i < vision->embedded_count; i++)
        if (place_of(&wants, vision->embedded[i].identity) < wants.count)
            vision->embedded[kept++] = vision->embedded[i];
    vision->embedded_count = kept;
}

/* Returns the first gap of `rows` between the images that are wanted before place `spared`. */
static int32_t find_gap(const struct scheduler *scheduler, const struct wants *wants,
                        int32_t spared, int32_t rows) {
    const struct vision_state *vision = &scheduler->vision;
    int32_t first = 0;
    for (int32_t i = 0; i < vision->embedded_count; i++) {
        const struct embedded_image *other = &vision->embedded[i];
        if (other->rows.first < first + rows && place_of(wants, other->identity) < spared)
            first = other->rows.first + other->rows.count;
    }
    return first + rows <= scheduler->config.embedding_rows ? first : NO_ROOM;
}

/* Puts the image in the list, which is in order of rows, in place of any that it overlaps. */
static struct embedded_image *insert_embedded(struct vision_state *vision,
                                              struct embedded_image added) {
    struct embedded_image *first = vision->embedded, *end = first + vision->embedded_count;
    while (first < end && first->rows.first + first->rows.count <= added.rows.first)
        first++;
    struct embedded_image *after = first;
    while (after < end && after->rows.first < added.rows.first + added.rows.count)
        after++;
    vision->embedded_count += 1 - (int32_t)(after - first);
    INVARIANT(vision->embedded_count <= MAX_EMBEDDED_IMAGES);
    memmove(first + 1, after, (size_t)(end - after) * sizeof *first);
    *first = added;
    return first;
}

/* Begins the most urgent missing image, or returns NULL if that lacks its pixels or room. A
 * sequence's next image may displace less urgent ones, so the oldest sequence never waits. */
static struct embedded_image *begin_image(struct scheduler *scheduler, const struct wants *wants) {
    struct vision_state *vision = &scheduler->vision;
    int32_t place = first_missing(vision, wants);
    if (place == wants->count || !is_on_canvas(vision, wants->items[place].placed->image))
        return NULL;
    const struct image *image = wants->items[place].placed->image;
    int32_t rows = image_tokens(image), first = find_gap(scheduler, wants, wants->count, rows);
    if (first == NO_ROOM && place < wants->next_images)
        first = find_gap(scheduler, wants, place, rows);
    if (first == NO_ROOM)
        return NULL;
    vision->has_canvas = false;
    return insert_embedded(vision, (struct embedded_image){image->identity, {first, rows}, 0});
}

static struct embedded_image *image_under_way(struct scheduler *scheduler) {
    for (int32_t i = 0; i < scheduler->vision.embedded_count; i++)
        if (!is_finished(scheduler, &scheduler->vision.embedded[i]))
            return &scheduler->vision.embedded[i];
    return NULL;
}

/* While some sequence waits for its next token, a step has the pieces that the pacer allows, and at
 * least one. Otherwise it has all that are left. */
static int32_t take_pieces(const struct scheduler *scheduler, struct planned_step *step,
                           struct embedded_image *embedded) {
    int32_t pieces = 0;
    for (; !is_finished(scheduler, embedded); pieces++, embedded->pieces_planned++) {
        double flops = vision_piece_flops(&scheduler->config.tower, embedded->rows.count,
                                          embedded->pieces_planned);
        if (step->decode_segments > 0 && pieces > 0 &&
            step->tower_flops + flops > scheduler->vision.pacer.allowance)
            break;
        step->tower_flops += flops;
    }
    return pieces;
}

bool add_tower_work(struct scheduler *scheduler, struct planned_step *step) {
    struct wants wants;
    list_wants(scheduler, &wants);
    struct embedded_image *embedded = image_under_way(scheduler);
    if (embedded == NULL)
        embedded = begin_image(scheduler, &wants);
    if (embedded == NULL)
        return false;
    int32_t place = place_of(&wants, embedded->identity);
    INVARIANT(place < wants.count);
    const struct want *want = &wants.items[place];
    step->plan.tower = (struct tower_work){.token_rows = want->placed->image->token_rows,
                                           .token_columns = want->placed->image->token_columns,
                                           .first_piece = embedded->pieces_planned,
                                           .embedding_row = embedded->rows.first};
    step->plan.tower.pieces = take_pieces(scheduler, step, embedded);
    if (want->sequence->furthest <= want->placed->position)
        step->new_image_owner = want->sequence->number;
    scheduler->counters.tower_steps++;
    scheduler->counters.tower_images += is_finished(scheduler, embedded);
    return true;
}

int32_t embedded_length(const struct scheduler *scheduler, const struct sequence *sequence) {
    const struct prompt_images *images = &sequence->spec.images;
    for (int32_t i = first_unread(sequence); i < images->count; i++) {
        const struct embedded_image *embedded =
            find_embedded(&scheduler->vision, images->items[i].image);
        if (embedded == NULL || !is_finished(scheduler, embedded))
            return MAX(images->items[i].position, sequence->length);
    }
    return sequence->count;
}

void list_embedding_rows(const struct scheduler *scheduler, const struct sequence *sequence,
                         int32_t rows, struct step_plan *plan) {
    const struct prompt_images *images = &sequence->spec.images;
    int32_t end = sequence->length + rows;
    for (int32_t i = first_unread(sequence); i < images->count && images->items[i].position < end;
         i++) {
        const struct prompt_image *placed = &images->items[i];
        const struct embedded_image *embedded = find_embedded(&scheduler->vision, placed->image);
        INVARIANT(embedded != NULL && is_finished(scheduler, embedded));
        for (int32_t at = MAX(placed->position, sequence->length); at < MIN(end_of(placed), end);
             at++)
            plan->embedding_rows[plan->embedding_row_count++] =
                embedded->rows.first + at - placed->position;
    }
}
