/* These tags say how a struct travels. They mean nothing to the compiler: proto/generator reads
 * them, and writes the protobuf schema and the codec. A new field is therefore one line:
 *
 *     int32_t slots WIRE(4, int32, RANGE(1, MAX_SLOTS));
 *
 * A tag gives the field's protobuf number and type, and then any of these options.
 *
 *     RANGE(least, most)   The receiver refuses a value, or an array's item, outside this range.
 *     COUNT(member)        This int32_t member holds an array's length. Arrays may share one.
 *     LENGTH(least, most)  The receiver refuses an array that is shorter or longer.
 *     PAIRS                The count is of pairs of items.
 *     LABEL("words")       A refusal calls the value or item this, instead of by the field's name.
 *     AS(name)             The field has this name on the wire, instead of the member's.
 *
 * The member's declaration and the protobuf type together decide how it is carried.
 *
 *     T x           a number, bool or message; a message that is all zeros is left out
 *     char x[N]     string, which must fit with its NUL
 *     T x           bytes, where T is an int32_t length followed by the room for the bytes
 *     uint8_t *x    bytes, of any length
 *     T *x, T x[N]  repeated; without a COUNT, all N are sent
 *     T *x          a message that is not repeated, with a repeated field for each member of T
 *
 * A decoded message owns what its pointers point to, and they are never NULL. Checks that involve
 * two fields are in proto/message_check.c. */
#ifndef PROTO_MESSAGES_TAGS_H
#define PROTO_MESSAGES_TAGS_H

#include <assert.h>

/* The tags after this one, up to the next, are the fields of the protobuf message `name`. */
#define WIRE_MESSAGE(name, c_type) static_assert(1, "")

/* This tag follows a member's name. */
#define WIRE(number, ...)

/* This tag stands alone, for a member of a struct that is declared elsewhere. */
#define WIRE_MEMBER(member, number, ...) static_assert(1, "")

/* This tag follows a kind of message, and gives its field in the envelope: the number, the type,
 * and the member of struct message, unless the type describes struct message itself. */
#define WIRE_BODY(number, ...)

#endif
