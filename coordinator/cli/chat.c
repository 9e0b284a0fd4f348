#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/session.h"
#include "coordinator/text/chat/chat_format.h"

struct input {
    struct buffer unread;
    bool interactive, ended;
};

static void on_input(evutil_socket_t descriptor, short what, void *loop) {
    (void)descriptor, (void)what;
    event_base_loopbreak(loop);
}

/* The loop runs while the user thinks, since the workers would take silence for death. A file is
 * always ready, and could not be waited for. */
static struct status read_more(struct session *session, struct input *input) {
    struct event_base *loop = session->runtime.loop;
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) <= 0) {
        struct event *ready = event_new(loop, STDIN_FILENO, EV_READ, on_input, loop);
        INVARIANT(ready != NULL && event_add(ready, NULL) == 0);
        event_base_dispatch(loop);
        event_free(ready);
        return session_start(session);
    }
    char bytes[4096];
    ssize_t length = read(STDIN_FILENO, bytes, sizeof bytes);
    if (length < 0)
        return status_error(STATUS_IO, "cannot read standard input: %s", strerror(errno));
    buffer_append(&input->unread, bytes, (size_t)length);
    input->ended = length == 0;
    if (input->unread.length > MAX_TEXT_BYTES)
        return status_error(STATUS_EXHAUSTED, "a line is over %d MiB", MAX_TEXT_BYTES >> 20);
    return status_ok();
}

static bool drop_last(struct buffer *text, char byte) {
    bool found = text->length > 0 && text->bytes[text->length - 1] == byte;
    text->length -= found;
    return found;
}

/* Appends the next line, without its ending. */
static struct status read_line(struct session *session, struct input *input, struct buffer *text) {
    struct buffer *unread = &input->unread;
    size_t length = 0;
    while (length == 0 || unread->bytes[length - 1] != '\n') {
        if (length < unread->length)
            length++;
        else if (input->ended)
            break;
        else
            TRY(read_more(session, input));
    }
    buffer_append(text, unread->bytes, length);
    buffer_drop_front(unread, length);
    drop_last(text, '\n');
    drop_last(text, '\r');
    return status_ok();
}

static struct status read_message(struct session *session, struct input *input,
                                  struct buffer *text) {
    text->length = 0;
    for (const char *prompt = "> ";; prompt = ". ") {
        if (input->interactive)
            fputs(prompt, stderr);
        TRY(read_line(session, input, text));
        if (!drop_last(text, '\\'))
            return status_ok();
        buffer_append_text(text, "\n");
    }
}

static bool is_command(const struct buffer *text, const char *command) {
    return text->length == strlen(command) && memcmp(text->bytes, command, text->length) == 0;
}

/* At a terminal, a reply that is interrupted or refused does not end the chat. */
static struct status converse(struct session *session, struct input *input, struct buffer *text) {
    while (!input->ended || input->unread.length > 0) {
        TRY(read_message(session, input, text));
        if (is_command(text, "/exit"))
            break;
        struct status status = status_ok();
        if (is_command(text, "/clear"))
            session_clear(session);
        else if (text->length > 0)
            status = session_chat(session, NULL, 0, text);
        if (input->interactive && session->runtime.signal == SIGINT)
            session->runtime.signal = 0;
        TRY(session_start(session));
        if (!input->interactive)
            TRY(status);
        if (failed(status))
            log_line("%s%s", status.message,
                     status.code == STATUS_EXHAUSTED ? "; /clear starts again" : "");
    }
    return status_ok();
}

static struct status chat(struct session *session) {
    if (!has_chat_markers(session->runtime.model.tokenizer))
        return status_error(STATUS_UNSUPPORTED, "the model's tokenizer lacks GLM's chat markers");
    TRY(session_start(session));
    struct input input = {.interactive = isatty(STDIN_FILENO)};
    if (input.interactive)
        log_line("Ctrl-C stops a reply, /clear starts again, and Ctrl-D or /exit leaves");
    struct buffer text = {0};
    struct status status = converse(session, &input, &text);
    if (input.interactive && (input.ended || failed(status)))
        fputs("\n", stderr);
    buffer_free(&text);
    buffer_free(&input.unread);
    return status;
}

int chat_command(int argc, char **argv) {
    struct option_spec flags[SESSION_FLAGS + 1] = {0};
    struct session session;
    session_list_flags(&session, flags);
    const struct command_line command = {
        .usage = "Usage: lockstep chat [FLAGS]\n\nAnswers each line of standard input, as one "
                 "conversation. A line that ends in \\ goes on.",
        .own_flags = flags,
        .default_slots = 1};
    struct settings settings = settings_parse(&command, argc, argv);

    struct status status = session_open(&session, &settings);
    return session_close(&session, failed(status) ? status : chat(&session));
}
