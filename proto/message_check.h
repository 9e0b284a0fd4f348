/* These checks of a decoded message involve more than one field. */
#ifndef PROTO_MESSAGE_CHECK_H
#define PROTO_MESSAGE_CHECK_H

#include "proto/message.h"

/* Each field must already be within the range of its tag. */
struct status message_check(struct message *message);

#endif
