#include "coordinator/group/compatibility.h"

#include <inttypes.h>
#include <string.h>

static struct status test_device(const struct compatibility_rules *rules,
                                 const struct hello *member, const struct hello *hello) {
    enum device_kind device = member != NULL ? member->device : rules->device;
    if ((member == NULL && rules->any_device) || hello->device == device)
        return status_ok();
    return status_error(STATUS_UNSUPPORTED,
                        "the worker's device is %s and the group's is %s; give them the same "
                        "--device",
                        device_kind_name(hello->device), device_kind_name(device));
}

static struct status test_shape(const struct compatibility_rules *rules, const struct hello *member,
                                const struct hello *hello) {
    (void)member;
    if (hello->shape_fingerprint == rules->shape_fingerprint)
        return status_ok();
    return status_error(STATUS_INVALID,
                        "the worker's model shape has fingerprint %016" PRIx64
                        " and the coordinator's %016" PRIx64 "; give them the same --model",
                        hello->shape_fingerprint, rules->shape_fingerprint);
}

static struct status test_tensors(const struct compatibility_rules *rules,
                                  const struct hello *member, const struct hello *hello) {
    (void)rules;
    if (member == NULL || hello->tensors_fingerprint == member->tensors_fingerprint)
        return status_ok();
    return status_error(STATUS_INVALID,
                        "the worker's tensors have fingerprint %016" PRIx64
                        " and those on %s %016" PRIx64 "; give them the same --model",
                        hello->tensors_fingerprint, member->host, member->tensors_fingerprint);
}

static struct status test_build(const struct compatibility_rules *rules, const struct hello *member,
                                const struct hello *hello) {
    (void)rules;
    if (member == NULL || hello->build_fingerprint == member->build_fingerprint)
        return status_ok();
    return status_error(STATUS_UNSUPPORTED,
                        "the worker's build has fingerprint %016" PRIx64
                        " and that on %s %016" PRIx64 "; copy one install to every node",
                        hello->build_fingerprint, member->host, member->build_fingerprint);
}

const struct compatibility_test COMPATIBILITY_TESTS[] = {{"device", test_device},
                                                         {"shape", test_shape},
                                                         {"tensors", test_tensors},
                                                         {"build", test_build},
                                                         {0}};

struct status check_compatibility(const struct compatibility_rules *rules,
                                  const struct hello *member, const struct hello *hello) {
    TRY(status_within(hello->trouble, "the worker cannot start"));
    if (hello->protocol != PROTOCOL_VERSION)
        return status_error(STATUS_UNSUPPORTED,
                            "the worker speaks protocol %d and the coordinator %d; install the "
                            "same version on every node",
                            hello->protocol, PROTOCOL_VERSION);
    for (const struct compatibility_test *test = COMPATIBILITY_TESTS; test->name != NULL; test++)
        TRY(test->run(rules, member, hello));
    return status_ok();
}

int compare_hellos(const struct hello *a, const struct hello *b) {
    int order = strverscmp(a->host, b->host);
    return order != 0 ? order : (a->pid > b->pid) - (a->pid < b->pid);
}
