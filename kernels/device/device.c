#include "kernels/device/device.h"

#include <sched.h>

struct status device_take_fault(struct device *device) {
    enum device_fault fault = *device->fault;
    if (fault == FAULT_NONE)
        return status_ok();
    *device->fault = FAULT_NONE;
    return status_error(STATUS_INVALID, "%s id is out of range",
                        fault == FAULT_ROW_ID ? "a row" : "an expert");
}

struct status device_finish(struct device *device) {
    for (bool idle = false;; sched_yield()) {
        TRY(device->ops->poll(device, &idle));
        if (idle)
            return status_ok();
    }
}
