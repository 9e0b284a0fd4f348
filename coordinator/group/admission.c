#include "coordinator/group/admission.h"

#include <inttypes.h>

struct status check_admission(const struct admission_rules *rules, const struct hello *member,
                              const struct hello *hello) {
    if (hello->protocol != PROTOCOL_VERSION)
        return status_error(STATUS_UNSUPPORTED,
                            "the worker speaks protocol %d and the coordinator %d; install the "
                            "same version on every node",
                            hello->protocol, PROTOCOL_VERSION);

    enum device_kind device = member != NULL ? member->device : rules->device;
    if ((member != NULL || !rules->any_device) && hello->device != device)
        return status_error(STATUS_UNSUPPORTED,
                            "the worker's device is %s and the group's is %s; give them the same "
                            "--device",
                            device_kind_name(hello->device), device_kind_name(device));

    if (hello->shape_fingerprint != rules->shape_fingerprint)
        return status_error(STATUS_INVALID,
                            "the worker's model shape has fingerprint %016" PRIx64
                            " and the coordinator's %016" PRIx64 "; give them the same --model",
                            hello->shape_fingerprint, rules->shape_fingerprint);

    if (member != NULL && hello->tensors_fingerprint != member->tensors_fingerprint)
        return status_error(STATUS_INVALID,
                            "the worker's tensors have fingerprint %016" PRIx64
                            " and those on %s %016" PRIx64 "; give them the same --model",
                            hello->tensors_fingerprint, member->host, member->tensors_fingerprint);

    if (member != NULL && hello->build_fingerprint != member->build_fingerprint)
        return status_error(STATUS_UNSUPPORTED,
                            "the worker's build has fingerprint %016" PRIx64
                            " and that on %s %016" PRIx64 "; copy one install to every node",
                            hello->build_fingerprint, member->host, member->build_fingerprint);
    return status_ok();
}
