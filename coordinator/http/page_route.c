/* This file serves the status page, which the build joins from the sources in status_page/. */
#include "coordinator/http/route.h"

static const unsigned char PAGE[] = {
#include "coordinator/http/status_page.inc"
};

void send_status_page(struct exchange *exchange, int status) {
    struct buffer body = {0};
    buffer_append(&body, (const char *)PAGE, sizeof PAGE);
    exchange_add_header(
        exchange, "Content-Security-Policy",
        "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'");
    exchange_reply(exchange, status, "text/html; charset=utf-8", &body);
}

static void answer_page(const struct api *api, struct exchange *exchange, void *prepared) {
    (void)api, (void)prepared;
    send_status_page(exchange, HTTP_OK);
}

const struct route PAGE_ROUTE = {.path = "/", .answer = answer_page};
