#include "coordinator/text/grammar/string_formats.h"

#include <string.h>

/* RFC 3339 gives dates, times and durations. */
#define YEAR "([1-9][0-9]{3})"
#define MULTIPLE_OF_4 "(0[48]|[2468][048]|[13579][26])"
#define LEAP_YEAR "([1-9][0-9]" MULTIPLE_OF_4 "|([2468][048]|[13579][26])00)"
#define MONTH_AND_DAY                                                                              \
    "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define CLOCK "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME CLOCK ":[0-5][0-9](\\.[0-9]{1,9})?(Z|[-+]" CLOCK ")"
#define DURATION_DAYS "([0-9]+Y([0-9]+M([0-9]+D)?)?|[0-9]+M([0-9]+D)?|[0-9]+D)"
#define DURATION_TIME "(T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S))"

#define LABEL "[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?"
#define HOST LABEL "(\\." LABEL ")*"
#define MAILBOX_WORD "[-+_%'A-Za-z0-9]+"
#define OCTET "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#define HEX "[0-9A-Fa-f]"
#define GROUP HEX "{1,4}"
#define GROUPS "(" GROUP "(:" GROUP ")*)?"

/* RFC 3986 gives the characters of a URI's path. */
#define PATH_CHARACTER "([-._~!$&'()*+,;=:@A-Za-z0-9]|%" HEX HEX ")"
#define PATH "(\\/" PATH_CHARACTER "*)*"
#define QUERY "(" PATH_CHARACTER "|[\\/?])*"

const char *string_format_terminal(const char *format) {
    static const char *const terminals[][2] = {
        {"date", "/" DATE "/"},
        {"time", "/" TIME "/"},
        {"date-time", "/" DATE "T" TIME "/"},
        {"duration", "/P([0-9]+W|" DURATION_DAYS DURATION_TIME "?|" DURATION_TIME ")/"},
        {"email", "/" MAILBOX_WORD "(\\." MAILBOX_WORD ")*@" LABEL "\\." HOST "/"},
        {"hostname", "/" HOST "/ & /.{1,253}/"},
        {"ipv4", "/" OCTET "(\\." OCTET "){3}/"},
        /* A :: stands for at least one group, so at most seven are written with it. */
        {"ipv6", "(/" GROUP "(:" GROUP "){7}/ | /" GROUPS "::" GROUPS "/ & /:*(" GROUP "(:+" GROUP
                 "){0,6}:*)?/)"},
        {"uuid", "/" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}/"},
        {"uri", "/[A-Za-z][-+.A-Za-z0-9]*:(\\/\\/(" HOST "(:[0-9]{1,5})?)?|" PATH_CHARACTER
                "+)" PATH "(\\?" QUERY ")?(#" QUERY ")?/"},
    };
    for (size_t i = 0; i < sizeof terminals / sizeof *terminals; i++)
        if (strcmp(terminals[i][0], format) == 0)
            return terminals[i][1];
    return NULL;
}
