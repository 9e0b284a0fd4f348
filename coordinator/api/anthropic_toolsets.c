#include "coordinator/api/anthropic_toolsets.h"

#include <string.h>

#include "coordinator/api/request_fields.h"

enum { MAX_PARAMETERS = 4 };
enum { OPTIONAL, REQUIRED };

struct parameter {
    const char *name, *type; /* A NULL type allows any. */
    bool required;
    const char *description;
};

struct member {
    const char *name, *description;
    const struct parameter *parameters[MAX_PARAMETERS];
};

#define AS_POINT "{\"type\": \"coordinate\", \"x\": X, \"y\": Y}"
#define AS_ELEMENT "{\"type\": \"ref\", \"ref\": REF}"
#define AS_PIXEL "[x, y] from the top left corner."

static const struct parameter TEXT = {"text", "string", REQUIRED, "The text."};
static const struct parameter KEYS = {"text", "string", REQUIRED,
                                      "A key or chord, such as Return or ctrl+s."};
static const struct parameter REPEAT = {"repeat", "integer", OPTIONAL, "How many times."};
static const struct parameter SECONDS = {"duration", "number", REQUIRED, "Seconds, up to 30."};
static const struct parameter REGION = {"region", "array", REQUIRED,
                                        "[left, top, right, bottom] in pixels."};
static const struct parameter DIRECTION = {"scroll_direction", "string", REQUIRED,
                                           "One of up, down, left and right."};

static const struct parameter TAB = {"tab_id", "string", OPTIONAL, "By default, the active tab."};
static const struct parameter NAMED_TAB = {"tab_id", "string", REQUIRED, "The tab."};
static const struct parameter URL = {"url", "string", REQUIRED,
                                     "A URL, or back, forward or reload."};
static const struct parameter POINT = {"target", "object", REQUIRED, AS_POINT};
static const struct parameter DRAG_FROM = {"from", "object", REQUIRED, AS_POINT};
static const struct parameter ELEMENT = {"target", "object", REQUIRED, AS_ELEMENT};
static const struct parameter TARGET = {"target", "object", REQUIRED, AS_ELEMENT " or " AS_POINT};
static const struct parameter MODIFIERS = {"modifiers", "string", OPTIONAL,
                                           "Keys to hold, such as ctrl+shift."};
static const struct parameter NOTCHES = {"scroll_amount", "integer", OPTIONAL,
                                         "Notches of the wheel, 1 to 10."};
static const struct parameter SUBTREE = {"ref", "string", OPTIONAL,
                                         "The REF of the only element to read."};
static const struct parameter DEPTH = {"depth", "integer", OPTIONAL, "How many levels to read."};
static const struct parameter FILTER = {"filter", "string", OPTIONAL,
                                        "Either interactive, or all to go past the viewport."};
static const struct parameter QUERY = {"query", "string", REQUIRED,
                                       "What to look for, in plain words."};
static const struct parameter VALUE = {"value", NULL, REQUIRED,
                                       "A text or number, or a boolean for a checkbox."};
static const struct parameter PATHS = {"paths", "array", OPTIONAL,
                                       "Files on the browser's machine."};
static const struct parameter DOCUMENTS = {"document_ids", "array", OPTIONAL,
                                           "Files that the client has staged."};

static const struct parameter PIXEL = {"coordinate", "array", REQUIRED, AS_PIXEL};
static const struct parameter ANY_PIXEL = {"coordinate", "array", OPTIONAL,
                                           AS_PIXEL " By default, where the pointer is."};
static const struct parameter START = {"start_coordinate", "array", REQUIRED, AS_PIXEL};
static const struct parameter HELD = {"text", "string", OPTIONAL,
                                      "Keys to hold, such as ctrl+shift."};
static const struct parameter CLICKS = {"scroll_amount", "integer", REQUIRED,
                                        "Notches of the wheel."};
static const struct parameter WHOLE_SECONDS = {"duration", "integer", REQUIRED, "Seconds."};

static const struct member BROWSER[] = {
    {"navigate", "Load a page.", {&URL, &TAB}},
    {"list_tabs", "List the open tabs.", {NULL}},
    {"new_tab", "Open an empty tab.", {NULL}},
    {"switch_tab", "Make a tab the active one.", {&NAMED_TAB}},
    {"close_tab", "Close a tab.", {&NAMED_TAB}},
    {"read_page", "List the page's elements, each with a REF.", {&SUBTREE, &DEPTH, &FILTER, &TAB}},
    {"get_page_text", "Read the page as plain text.", {&TAB}},
    {"read_console", "Read what is new in the console.", {&TAB}},
    {"read_network", "List the page's new network requests.", {&TAB}},
    {"find", "Search the page for elements, and get their REFs.", {&QUERY, &TAB}},
    {"form_input", "Fill in a field of a form.", {&ELEMENT, &VALUE, &TAB}},
    {"file_upload", "Give files to a file input.", {&ELEMENT, &PATHS, &DOCUMENTS, &TAB}},
    {"scroll_to", "Bring an element into the viewport.", {&ELEMENT, &TAB}},
    {"screenshot", "Take a picture of the viewport, whose pixels give X and Y.", {&TAB}},
    {"zoom", "Take an enlarged picture of part of the viewport.", {&REGION, &TAB}},
    {"left_click", "Click.", {&TARGET, &MODIFIERS, &TAB}},
    {"right_click", "Click the right button.", {&TARGET, &MODIFIERS, &TAB}},
    {"middle_click", "Click the middle button.", {&TARGET, &MODIFIERS, &TAB}},
    {"double_click", "Click twice.", {&TARGET, &MODIFIERS, &TAB}},
    {"triple_click", "Click three times.", {&TARGET, &MODIFIERS, &TAB}},
    {"hover", "Rest the pointer on something.", {&TARGET, &TAB}},
    {"left_click_drag", "Drag from one point to another.", {&DRAG_FROM, &POINT, &TAB}},
    {"left_mouse_down", "Press the left button, and keep it down.", {&POINT, &TAB}},
    {"left_mouse_up", "Let go of the left button.", {&POINT, &TAB}},
    {"mouse_move", "Move the pointer.", {&POINT, &TAB}},
    {"scroll", "Turn the wheel.", {&POINT, &DIRECTION, &NOTCHES, &TAB}},
    {"type", "Type into whatever has the focus.", {&TEXT, &TAB}},
    {"key", "Press keys.", {&KEYS, &REPEAT, &TAB}},
    {"hold_key", "Keep keys down for a time.", {&KEYS, &SECONDS, &TAB}},
    {"wait", "Do nothing for a time.", {&SECONDS, &TAB}},
    {"javascript_exec", "Evaluate the text as a JavaScript expression in the page.", {&TEXT, &TAB}},
    {0}};

static const struct member COMPUTER[] = {
    {"key", "Press keys.", {&KEYS, &REPEAT}},
    {"hold_key", "Keep keys down for a time.", {&KEYS, &WHOLE_SECONDS}},
    {"type", "Type into whatever has the focus.", {&TEXT}},
    {"cursor_position", "Say where the pointer is.", {NULL}},
    {"mouse_move", "Move the pointer.", {&PIXEL}},
    {"left_mouse_down", "Press the left button, and keep it down.", {NULL}},
    {"left_mouse_up", "Let go of the left button.", {NULL}},
    {"left_click", "Click.", {&ANY_PIXEL, &HELD}},
    {"right_click", "Click the right button.", {&ANY_PIXEL, &HELD}},
    {"middle_click", "Click the middle button.", {&ANY_PIXEL, &HELD}},
    {"double_click", "Click twice.", {&ANY_PIXEL, &HELD}},
    {"triple_click", "Click three times.", {&ANY_PIXEL, &HELD}},
    {"left_click_drag", "Drag from one point to another.", {&START, &PIXEL, &HELD}},
    {"scroll", "Turn the wheel.", {&DIRECTION, &CLICKS, &ANY_PIXEL, &HELD}},
    {"wait", "Do nothing for a time.", {&WHOLE_SECONDS}},
    {"screenshot", "Take a picture of the screen.", {NULL}},
    {"zoom", "Take an enlarged picture of part of the screen.", {&REGION}},
    {0}};

static const struct toolset {
    const char *family, *type_prefix; /* A date follows the prefix. */
    const struct member *members;
    const char *off_by_default;
} TOOLSETS[] = {
    {"browser", "browser_toolset_", BROWSER,
     "read_console read_network file_upload javascript_exec"},
    {"computer", "computer_toolset_", COMPUTER, ""},
};

static const struct toolset *find_toolset(const char *type) {
    for (size_t i = 0; i < sizeof TOOLSETS / sizeof *TOOLSETS; i++)
        if (strncmp(type, TOOLSETS[i].type_prefix, strlen(TOOLSETS[i].type_prefix)) == 0)
            return &TOOLSETS[i];
    return NULL;
}

bool is_client_toolset(const char *type) {
    return find_toolset(type) != NULL;
}

static json_t *schema_of(const struct member *member) {
    json_t *properties = json_object(), *required = json_array();
    for (size_t i = 0; i < MAX_PARAMETERS && member->parameters[i] != NULL; i++) {
        const struct parameter *parameter = member->parameters[i];
        json_object_set_new(properties, parameter->name,
                            json_pack("{s:s*,s:s}", "type", parameter->type, "description",
                                      parameter->description));
        if (parameter->required)
            json_array_append_new(required, json_string(parameter->name));
    }
    return json_pack("{s:s,s:o,s:o}", "type", "object", "properties", properties, "required",
                     required);
}

struct member_config {
    bool enabled, deferred;
};

static struct status read_config(struct fields *fields, void *context) {
    struct member_config *config = context;
    TRY(field_switch(fields, "enabled", &config->enabled));
    return field_switch(fields, "defer_loading", &config->deferred);
}

static struct status add_member(struct fields *configs, const struct toolset *toolset,
                                const struct member *member, struct conversation *conversation) {
    struct member_config config = {.enabled = !is_one_of(member->name, toolset->off_by_default)};
    TRY(status_within(with_object(configs, member->name, read_config, &config), "configs"));
    if (!config.enabled)
        return status_ok();
    json_t *own_name = json_string(member->name), *description = json_string(member->description);
    json_t *schema = schema_of(member);
    struct buffer name = {0};
    append_full_name(&name, toolset->family, own_name);
    struct status status = compose_tool(&name, description, schema, conversation);
    buffer_free(&name);
    json_decref(schema);
    json_decref(description);
    json_decref(own_name);
    TRY(status);
    struct tool *tool = &conversation->tools[conversation->tool_count - 1];
    tool->deferred = config.deferred;
    buffer_append_text(&tool->group, toolset->family);
    buffer_append_text(&tool->own_name, member->name);
    return status_ok();
}

struct status add_client_toolset(struct fields *entry, struct conversation *conversation) {
    const struct toolset *toolset = find_toolset(field_word(entry, "type"));
    struct fields configs = {.object = field(entry, "configs")};
    if (configs.object != NULL && !json_is_object(configs.object))
        return status_error(STATUS_INVALID, "configs must be an object");
    for (const struct member *member = toolset->members; member->name != NULL; member++)
        TRY(add_member(&configs, toolset, member, conversation));
    return status_ok();
}
