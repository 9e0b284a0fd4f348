#include "coordinator/cli/commands.h"
#include "coordinator/cli/session.h"
#include "coordinator/text/chat/chat_format.h"

static struct status generate(struct session *session, const char *prompt, bool raw,
                              const struct option_texts *images) {
    struct buffer text = {0};
    buffer_append_text(&text, prompt);
    bool is_chat =
        images->count > 0 || (!raw && has_chat_markers(session->runtime.model.tokenizer));
    struct status status = is_chat ? session_chat(session, images->items, images->count, &text)
                                   : session_continue(session, &text);
    buffer_free(&text);
    return status;
}

int generate_command(int argc, char **argv) {
    bool raw = false;
    struct option_texts images = {0};
    struct option_spec flags[SESSION_FLAGS + 3] = {
        [SESSION_FLAGS] = {"raw", OPTION_SWITCH, &raw,
                           .help = "continue PROMPT as it is, not as a chat turn"},
        {"image", OPTION_TEXTS, &images, "FILE",
         .help = "a PNG, JPEG, WebP or GIF to show before PROMPT; may be repeated"}};
    struct session session;
    session_list_flags(&session, flags);
    const struct command_line command = {
        .usage = "Usage: lockstep generate [FLAGS] PROMPT\n\nWrites one reply to standard output, "
                 "and its reasoning and progress to standard error.",
        .own_flags = flags,
        .operand = "PROMPT",
        .default_slots = 1};
    struct settings settings = settings_parse(&command, argc, argv);
    if (raw && images.count > 0)
        check_usage(status_error(STATUS_INVALID, "--image needs a chat turn, and so no --raw"));

    struct status status = session_open(&session, &settings);
    return session_close(
        &session, failed(status) ? status : generate(&session, settings.operand, raw, &images));
}
