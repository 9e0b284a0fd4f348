#include "coordinator/group/compatibility.h"

#include <inttypes.h>
#include <string.h>

#include "proto/precision.h"

const char *const TRAIT_NAMES[TRAITS] = {"device", "shape", "tensors", "build", "precision"};

/* A number from another program may be anything. */
static const char *value_name(const struct precision_flag *flag, int64_t value) {
    for (int32_t i = 0; flag->words[i] != NULL; i++)
        if (i == value)
            return flag->words[i];
    return "unknown";
}

/* Some GPUs multiply 8-bit activations natively and others by an emulation, which adds in another
 * order. In a mixed group, an output's bits would depend on the rank that computed it. */
static struct status check_same_gpu(const struct hello *member, const struct hello *hello) {
    if (member != NULL && member->device == hello->device &&
        strcmp(member->device_name, hello->device_name) != 0)
        return status_error(STATUS_UNSUPPORTED,
                            "the worker's GPU is %s and that on %s is %s; 8-bit activations need "
                            "one type of GPU, so use --activations bf16",
                            hello->device_name, member->host, member->device_name);
    return status_ok();
}

static struct status check_precision(const struct precision *precision, const struct hello *member,
                                     const struct hello *hello) {
    for (int32_t i = 0; i < PRECISION_SETTINGS; i++) {
        const struct precision_flag *flag = &PRECISION_FLAGS[i];
        int64_t named = (int64_t)hello->named_precision[i] - 1;
        if (named != NOT_NAMED && named != precision->settings[i])
            return status_error(STATUS_INVALID,
                                "the worker's --%s is %s and the coordinator's is %s; give them "
                                "the same precision, or give the worker none",
                                flag->name, value_name(flag, named),
                                value_name(flag, precision->settings[i]));
    }
    return precision->activations == ACTIVATIONS_8BIT ? check_same_gpu(member, hello) : status_ok();
}

struct status check_trait(enum trait trait, const struct compatibility_rules *rules,
                          const struct hello *member, const struct hello *hello) {
    enum device_kind device = member != NULL ? member->device : rules->device;
    if (trait == TRAIT_DEVICE && hello->device != device && (member != NULL || !rules->any_device))
        return status_error(STATUS_UNSUPPORTED,
                            "the worker's device is %s and the group's is %s; give them the same "
                            "--device",
                            device_kind_name(hello->device), device_kind_name(device));
    if ((trait == TRAIT_SHAPE || trait == TRAIT_TENSORS) && rules->needs_no_checkpoint)
        return status_ok();
    if (trait == TRAIT_SHAPE && hello->lacks_checkpoint)
        return status_error(STATUS_INVALID,
                            "the worker has no --model, and so can run only `lockstep bench "
                            "--random-weights`; give it the checkpoint");
    if (trait == TRAIT_SHAPE && hello->shape_fingerprint != rules->shape_fingerprint)
        return status_error(STATUS_INVALID,
                            "the worker's model shape has fingerprint %016" PRIx64
                            " and the coordinator's %016" PRIx64 "; give them the same --model",
                            hello->shape_fingerprint, rules->shape_fingerprint);
    if (trait == TRAIT_PRECISION)
        return check_precision(&rules->precision, member, hello);
    if (member == NULL)
        return status_ok();
    if (trait == TRAIT_TENSORS && hello->tensors_fingerprint != member->tensors_fingerprint)
        return status_error(STATUS_INVALID,
                            "the worker's tensors have fingerprint %016" PRIx64
                            " and those on %s %016" PRIx64 "; give them the same --model",
                            hello->tensors_fingerprint, member->host, member->tensors_fingerprint);
    if (trait == TRAIT_BUILD && hello->build_fingerprint != member->build_fingerprint)
        return status_error(STATUS_UNSUPPORTED,
                            "the worker's build has fingerprint %016" PRIx64
                            " (commit %s) and that on %s %016" PRIx64
                            " (commit %s); copy one install to every node",
                            hello->build_fingerprint, hello_commit(hello), member->host,
                            member->build_fingerprint, hello_commit(member));
    return status_ok();
}

struct status check_compatibility(const struct compatibility_rules *rules,
                                  const struct hello *member, const struct hello *hello) {
    TRY(status_within(hello->trouble, "the worker cannot start"));
    if (hello->protocol != PROTOCOL_VERSION)
        return status_error(STATUS_UNSUPPORTED,
                            "the worker speaks protocol %d (commit %s) and the coordinator %d "
                            "(commit %s); install the same version on every node",
                            hello->protocol, hello_commit(hello), PROTOCOL_VERSION,
                            lockstep_commit());
    for (enum trait trait = 0; trait < TRAITS; trait++)
        TRY(check_trait(trait, rules, member, hello));
    return status_ok();
}

static bool has_served(const struct served_copies *copies, const struct hello *hello) {
    for (int32_t i = 0; i < copies->count; i++)
        if (copies->ids[i] == hello->copy_id && copies->stamps[i] == hello->copy_stamp)
            return true;
    return false;
}

void note_served_copy(struct served_copies *copies, const struct hello *hello) {
    if (has_served(copies, hello) || copies->count == REMEMBERED_COPIES)
        return;
    copies->ids[copies->count] = hello->copy_id;
    copies->stamps[copies->count++] = hello->copy_stamp;
}

struct status check_copy(const struct served_copies *copies, const struct hello *hello) {
    for (int32_t i = 0; i < copies->count; i++)
        if (copies->ids[i] == hello->copy_id && !has_served(copies, hello))
            return status_error(STATUS_INVALID,
                                "%s has changed since the group loaded it; to serve other weights, "
                                "restart the workers and the coordinator",
                                hello->newest_file);
    return status_ok();
}

int compare_hellos(const struct hello *a, const struct hello *b) {
    int order = strverscmp(a->host, b->host);
    return order != 0 ? order : (a->pid > b->pid) - (a->pid < b->pid);
}
