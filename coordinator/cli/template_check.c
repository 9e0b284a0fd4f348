#include "coordinator/cli/template_check.h"

#include <linux/limits.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/json_file.h"
#include "base/log.h"
#include "coordinator/text/chat/chat_format.h"

enum { MAX_TEMPLATE_BYTES = 1 << 20 };

static void check(const char *dir, const char *name, const char *text, size_t length) {
    if (!is_known_template(text, length))
        log_line("warning: the chat template in %s/%s is not a known one; chats will use "
                 "GLM-5.3-Flash's official format instead",
                 dir, name);
}

/* Each of these returns whether it found a template. */

static bool check_jinja_file(const char *dir, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", dir, name);
    FILE *file = fopen(path, "rbe");
    if (file == NULL)
        return false;
    char *text = allocate(MAX_TEMPLATE_BYTES, 1);
    check(dir, name, text, fread(text, 1, MAX_TEMPLATE_BYTES, file));
    free(text);
    fclose(file);
    return true;
}

static bool check_json_file(const char *dir, const char *name) {
    json_t *file;
    if (!file_exists(dir, name) || failed(json_file_read(dir, name, &file)))
        return false;
    const json_t *template = json_object_get(file, "chat_template");
    bool found = template != NULL && !json_is_null(template);
    if (found)
        check(dir, name, json_string_value(template), json_string_length(template));
    json_decref(file);
    return found;
}

void warn_of_unknown_template(const char *model_dir) {
    if (!check_jinja_file(model_dir, "chat_template.jinja") &&
        !check_json_file(model_dir, "chat_template.json"))
        check_json_file(model_dir, "tokenizer_config.json");
}
