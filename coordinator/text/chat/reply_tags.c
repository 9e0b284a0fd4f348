#include "coordinator/text/chat/reply_tags.h"

#include <string.h>

#include "coordinator/text/chat/argument_types.h"

enum { MAX_GAP_BYTES = 64, MAX_KEY_BYTES = 256 };

/* These are in the order of enum tag. */
static const char *const SPELLINGS[] = {
    "<think>",    "</think>",    "<tool_call>",  "</tool_call>",    "<arg_key>",
    "</arg_key>", "<arg_value>", "</arg_value>", "<tool_response>", "</tool_response>"};

enum tag tag_of_token(const char *bytes, size_t length) {
    for (enum tag tag = TAG_THINK; tag <= TAG_RESULT_END; tag++) {
        const char *spelling = SPELLINGS[tag - TAG_THINK];
        if (length == strlen(spelling) && memcmp(bytes, spelling, length) == 0)
            return tag;
    }
    return TAG_NONE;
}

enum tag tag_of_byte(char byte) {
    return (uint8_t)byte >= TAG_THINK ? (enum tag)(uint8_t)byte : TAG_NONE;
}

struct buffer spelling_of(const char *byte) {
    enum tag tag = tag_of_byte(*byte);
    if (tag == TAG_NONE)
        return (struct buffer){.bytes = (char *)byte, .length = 1};
    const char *spelling = SPELLINGS[tag - TAG_THINK];
    return (struct buffer){.bytes = (char *)spelling, .length = strlen(spelling)};
}

static bool at_end(struct scan *scan) {
    scan->starved = scan->starved || (scan->at == scan->end && !scan->final);
    return scan->at == scan->end;
}

/* Returns the bytes that it has moved past. */
static struct buffer skip_while(struct scan *scan, bool (*belongs)(char), size_t most) {
    struct buffer skipped = {.bytes = (char *)scan->at};
    for (; skipped.length < most && !at_end(scan) && belongs(*scan->at); skipped.length++)
        scan->at++;
    return skipped;
}

static void skip_space(struct scan *scan) {
    skip_while(scan, is_space_byte, MAX_GAP_BYTES);
}

static bool is_text(char byte) {
    return tag_of_byte(byte) == TAG_NONE;
}

static bool is_in_name(char byte) {
    return is_text(byte) && is_name_byte(byte);
}

/* The model sometimes closes an argument that it never opened. */
static bool may_follow_name(char byte) {
    enum tag tag = tag_of_byte(byte);
    return is_space_byte(byte) || tag == TAG_KEY_END || tag == TAG_VALUE_END;
}

/* Returns `found`, having gone back to `start` unless it is true. */
static bool keep_if(struct scan *scan, const char *start, bool found) {
    if (!found)
        scan->at = start;
    return found;
}

bool sees_tag(struct scan *scan, enum tag tag) {
    return !at_end(scan) && tag_of_byte(*scan->at) == tag;
}

bool scan_tag(struct scan *scan, enum tag tag) {
    bool found = sees_tag(scan, tag);
    scan->at += found;
    return found;
}

bool scan_spaced_tag(struct scan *scan, enum tag tag) {
    const char *start = scan->at;
    skip_space(scan);
    return keep_if(scan, start, scan_tag(scan, tag));
}

bool sees_key(struct scan *scan, const struct tool *tool) {
    const char *start = scan->at;
    struct buffer key = skip_while(scan, is_text, MAX_KEY_BYTES);
    bool found = sees_tag(scan, TAG_KEY_END) && tool != NULL && names_parameter(tool->schema, &key);
    scan->at = start;
    return found;
}

static bool sees_next_in_call(struct scan *scan) {
    return at_end(scan) || sees_tag(scan, TAG_KEY) || sees_tag(scan, TAG_CALL_END) ||
           sees_tag(scan, TAG_CALL);
}

bool scan_call_opening(struct scan *scan, struct buffer *name) {
    const char *start = scan->at;
    if (!scan_tag(scan, TAG_CALL))
        return false;
    skip_space(scan);
    *name = skip_while(scan, is_in_name, MAX_TOOL_NAME_BYTES);
    skip_while(scan, may_follow_name, MAX_GAP_BYTES);
    return keep_if(scan, start, sees_next_in_call(scan));
}

bool scan_value_end(struct scan *scan, const struct tool *tool) {
    const char *start = scan->at;
    if (scan_tag(scan, TAG_VALUE_END)) {
        skip_space(scan);
        return keep_if(scan, start, sees_next_in_call(scan) || sees_key(scan, tool));
    }
    bool found = false;
    if (scan_tag(scan, TAG_KEY)) {
        found = sees_key(scan, tool);
    } else if (scan_tag(scan, TAG_CALL_END)) {
        skip_space(scan);
        found = at_end(scan) || sees_tag(scan, TAG_CALL);
    }
    scan->at = start;
    return found;
}
