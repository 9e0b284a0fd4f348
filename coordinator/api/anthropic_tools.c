#include "coordinator/api/anthropic_tools.h"

#include <ctype.h>
#include <string.h>

#include "base/status.h"

enum { MAX_PARAMETERS = 10 };

/* The text editor lost its undo_edit command in this version. */
static const char EDITOR_WITHOUT_UNDO[] = "text_editor_20250429";

struct client_tool {
    const char *type_prefix; /* a date follows it */
    const char *description;
    const char *required; /* one parameter, or NULL */
    struct {
        const char *name, *type, *description;
    } parameters[MAX_PARAMETERS];
};

#define FILE_PARAMETERS                                                                            \
    {"view_range", "array",                                                                        \
     "For view: the first and last line, from 1. A last of -1 is the end."},                       \
        {"file_text", "string", "For create: the whole file."},                                    \
        {"old_str", "string", "For str_replace: text that occurs exactly once in the file."},      \
        {"new_str", "string", "For str_replace: what takes its place."}, {                         \
        "insert_line", "integer", "For insert: the line to insert after. 0 is the start."          \
    }
#define INSERT_TEXT                                                                                \
    { "insert_text", "string", "For insert: the new lines." }
#define EDITOR "View, create and edit text files. Viewing a folder lists it."
#define EDITOR_PATH                                                                                \
    { "path", "string", "The path of a file or folder. It is always needed." }

static const struct client_tool OLD_EDITOR = {
    "text_editor_",
    EDITOR " The text for insert goes in new_str.",
    "command",
    {{"command", "string", "One of view, create, str_replace, insert and undo_edit."},
     EDITOR_PATH,
     FILE_PARAMETERS}};

static const struct client_tool TOOLS[] = {
    {"bash_",
     "Run a command in a bash shell, which keeps its state between calls.",
     NULL,
     {{"command", "string", "The command line. It is needed unless restart is true."},
      {"restart", "boolean", "Start a new shell instead."}}},
    {"text_editor_",
     EDITOR,
     "command",
     {{"command", "string", "One of view, create, str_replace and insert."},
      EDITOR_PATH,
      FILE_PARAMETERS,
      INSERT_TEXT}},
    {"memory_",
     "Keep notes between conversations, as files under /memories. View that folder before you "
     "start a task.",
     "command",
     {{"command", "string", "One of view, create, str_replace, insert, delete and rename."},
      {"path", "string", "A path under /memories. Every command but rename needs it."},
      FILE_PARAMETERS,
      INSERT_TEXT,
      {"old_path", "string", "For rename: the present path."},
      {"new_path", "string", "For rename: the new path."}}},
    {"computer_",
     "Use a computer's mouse and keyboard.",
     "action",
     {{"action", "string",
       "One of screenshot, cursor_position, mouse_move, left_click, right_click, middle_click, "
       "double_click, left_click_drag, type, key, scroll and wait."},
      {"coordinate", "array", "[x, y] in pixels from the top left corner."},
      {"start_coordinate", "array", "For left_click_drag: where the drag begins."},
      {"text", "string", "For type: the text. For key: a key, such as Return or ctrl+s."},
      {"scroll_direction", "string", "For scroll: up, down, left or right."},
      {"scroll_amount", "integer", "For scroll: clicks of the wheel."},
      {"duration", "number", "For wait: seconds."}}},
    {"wait_",
     "Wait until a tool call that is still running has a result.",
     NULL,
     {{"timeout_seconds", "number", "The longest time to wait."}}},
};

static const struct client_tool *find_client_tool(const char *type) {
    for (size_t i = 0; type != NULL && i < sizeof TOOLS / sizeof *TOOLS; i++) {
        size_t length = strlen(TOOLS[i].type_prefix);
        if (strncmp(type, TOOLS[i].type_prefix, length) != 0 ||
            !isdigit((unsigned char)type[length]))
            continue;
        bool has_undo = strcmp(TOOLS[i].type_prefix, OLD_EDITOR.type_prefix) == 0 &&
                        strcmp(type, EDITOR_WITHOUT_UNDO) < 0;
        return has_undo ? &OLD_EDITOR : &TOOLS[i];
    }
    return NULL;
}

json_t *describe_client_tool(const json_t *entry) {
    const struct client_tool *tool =
        find_client_tool(json_string_value(json_object_get(entry, "type")));
    if (tool == NULL)
        return NULL;
    json_t *properties = json_object();
    for (size_t i = 0; i < MAX_PARAMETERS && tool->parameters[i].name != NULL; i++)
        json_object_set_new(properties, tool->parameters[i].name,
                            json_pack("{s:s,s:s}", "type", tool->parameters[i].type, "description",
                                      tool->parameters[i].description));
    json_int_t width = json_integer_value(json_object_get(entry, "display_width_px"));
    json_int_t height = json_integer_value(json_object_get(entry, "display_height_px"));
    json_t *description = width > 0 ? json_sprintf("%s Its screen has %lld by %lld pixels.",
                                                   tool->description, width, height)
                                    : json_string(tool->description);
    json_t *described =
        json_pack("{s:o,s:{s:s,s:o,s:[s*]}}", "description", description, "parameters", "type",
                  "object", "properties", properties, "required", tool->required);
    INVARIANT(described != NULL);
    return described;
}
