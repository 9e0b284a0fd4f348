#include "coordinator/text/chat/reply_tags.h"

#include <string.h>
#include <sys/param.h>

enum { MAX_GAP_BYTES = 64, MAX_KEY_BYTES = 256 };

bool is_space_byte(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static bool at_end(struct scan *scan) {
    scan->starved = scan->starved || (scan->at == scan->end && !scan->final);
    return scan->at == scan->end;
}

static bool scan_bytes(struct scan *scan, const char *bytes, size_t length) {
    size_t present = MIN(length, (size_t)(scan->end - scan->at));
    if (present > 0 && memcmp(scan->at, bytes, present) != 0)
        return false;
    if (present < length) {
        scan->starved = scan->starved || !scan->final;
        return false;
    }
    scan->at += length;
    return true;
}

static void skip_while(struct scan *scan, bool (*belongs)(char), size_t most) {
    for (size_t i = 0; i < most && !at_end(scan) && belongs(*scan->at); i++)
        scan->at++;
}

static void skip_space(struct scan *scan) {
    skip_while(scan, is_space_byte, MAX_GAP_BYTES);
}

/* Returns `found`, having gone back to `start` unless it is true. */
static bool keep_if(struct scan *scan, const char *start, bool found) {
    if (!found)
        scan->at = start;
    return found;
}

bool scan_tag(struct scan *scan, const char *tag) {
    return scan_bytes(scan, tag, strlen(tag));
}

bool scan_spaced_tag(struct scan *scan, const char *tag) {
    const char *start = scan->at;
    skip_space(scan);
    return keep_if(scan, start, scan_tag(scan, tag));
}

bool sees_tag(struct scan *scan, const char *tag) {
    const char *start = scan->at;
    bool found = scan_tag(scan, tag);
    scan->at = start;
    return found;
}

bool sees_key(struct scan *scan, const struct tool *tool) {
    const char *start = scan->at;
    bool found = false;
    for (int32_t i = 0; tool != NULL && i < tool->parameter_count && !found; i++) {
        const struct buffer *name = &tool->parameters[i].name;
        found = name->length <= MAX_KEY_BYTES && scan_bytes(scan, name->bytes, name->length) &&
                scan_tag(scan, "</arg_key>");
        scan->at = start;
    }
    return found;
}

static bool sees_next_in_call(struct scan *scan) {
    return at_end(scan) || sees_tag(scan, "<arg_key>") || sees_tag(scan, "</tool_call>") ||
           sees_tag(scan, "<tool_call>");
}

bool scan_call_opening(struct scan *scan, struct buffer *name) {
    const char *start = scan->at;
    if (!scan_tag(scan, "<tool_call>"))
        return false;
    skip_space(scan);
    const char *first = scan->at;
    skip_while(scan, is_name_byte, MAX_TOOL_NAME_BYTES);
    *name = (struct buffer){.bytes = (char *)first, .length = (size_t)(scan->at - first)};
    skip_space(scan);
    return keep_if(scan, start, sees_next_in_call(scan));
}

bool scan_value_end(struct scan *scan, const struct tool *tool) {
    const char *start = scan->at;
    if (scan_tag(scan, "</arg_value>")) {
        skip_space(scan);
        return keep_if(scan, start, sees_next_in_call(scan) || sees_key(scan, tool));
    }
    bool found = false;
    if (scan_tag(scan, "<arg_key>")) {
        found = sees_key(scan, tool);
    } else if (scan_tag(scan, "</tool_call>")) {
        skip_space(scan);
        found = at_end(scan) || sees_tag(scan, "<tool_call>");
    }
    scan->at = start;
    return found;
}
