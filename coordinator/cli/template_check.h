#ifndef COORDINATOR_CLI_TEMPLATE_CHECK_H
#define COORDINATOR_CLI_TEMPLATE_CHECK_H

/* The chat format is built in, so a checkpoint's own template is never run. Logs a warning if it
 * has one that is not known to give the same prompts. */
void warn_of_unknown_template(const char *model_dir);

#endif
