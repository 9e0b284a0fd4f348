#include "coordinator/ops/bench/agenda.h"

struct status agenda_check_prompts(const struct agenda *agenda, int32_t context) {
    if (agenda->prompts.count > 0 && largest_number(&agenda->prompts) >= context)
        return status_error(STATUS_EXHAUSTED,
                            "--prompts %d is too long: the context of %d tokens must hold the "
                            "prompt and one token more",
                            largest_number(&agenda->prompts), context);
    return status_ok();
}
