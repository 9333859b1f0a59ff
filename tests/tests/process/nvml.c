/* A stand-in for NVIDIA's management library, with two boards. Macros choose what goes wrong:
 *   VISIBLE   how many boards the container is granted
 *   FAILING   the one query that fails, as a string; ERROR is its code
 *   MIG       board 0 is divided, and the container has slices 1 and 3
 *   PROCESSES how many compute processes are listed; PID is the first one's id
 *   THROTTLE  the reasons for slowed clocks
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifndef VISIBLE
#define VISIBLE 1
#endif
#ifndef FAILING
#define FAILING ""
#endif
#ifndef ERROR
#define ERROR NOT_SUPPORTED
#endif
#ifndef MIG
#define MIG 0
#endif
#ifndef PROCESSES
#define PROCESSES 2
#endif
#ifndef PID
#define PID 4000000
#endif
#ifndef THROTTLE
#define THROTTLE 0x4 /* the power cap, which a busy GPU normally reaches */
#endif

enum { OK = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };
/* Boards are 1 and 2; slices are 100 and up. */
typedef uintptr_t device;
struct memory { unsigned version; uint64_t total, reserved, free, used; };
struct process { unsigned pid; uint64_t memory; unsigned gpu_instance, compute_instance; };

static int is_slice(device handle) { return handle >= 100; }
static int outcome(const char *query) { return strcmp(query, FAILING) ? OK : ERROR; }

int nvmlInit_v2(void) { return outcome("init"); }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "580.0.0"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *handle) {
    *handle = index + 1;
    return index < VISIBLE ? outcome("handle") : NO_PERMISSION;
}

int nvmlDeviceGetMigMode(device handle, unsigned *current, unsigned *pending) {
    *current = *pending = MIG && handle == 1;
    return outcome("mig");
}

int nvmlDeviceGetMaxMigDeviceCount(device handle, unsigned *count) { *count = 7; return OK; }

int nvmlDeviceGetMigDeviceHandleByIndex(device handle, unsigned index, device *slice) {
    *slice = 100 + index;
    return index == 1 || index == 3 ? OK : NOT_FOUND;
}

int nvmlDeviceGetUUID(device handle, char *text, unsigned size) {
    snprintf(text, size, "%s-%u", is_slice(handle) ? "MIG" : "GPU", (unsigned)handle);
    return outcome("uuid");
}

int nvmlDeviceGetName(device handle, char *text, unsigned size) { snprintf(text, size, "Stand-in"); return outcome("name"); }

int nvmlDeviceGetMemoryInfo_v2(device handle, struct memory *memory) {
    memory->used = 1000 * handle;
    memory->free = 500;
    return MIG && handle == 1 ? NO_PERMISSION : outcome("memory");
}

int nvmlDeviceGetUtilizationRates(device handle, unsigned rates[2]) {
    rates[0] = 75;
    rates[1] = 10;
    return MIG ? NOT_SUPPORTED : outcome("utilization");
}

int nvmlDeviceGetTemperature(device handle, int sensor, unsigned *celsius) {
    *celsius = 61;
    return is_slice(handle) ? NOT_SUPPORTED : outcome("temperature");
}

int nvmlDeviceGetPowerUsage(device handle, unsigned *milliwatts) {
    *milliwatts = 250500;
    return is_slice(handle) ? NOT_SUPPORTED : outcome("power");
}

int nvmlDeviceGetCurrentClocksThrottleReasons(device handle, uint64_t *reasons) { *reasons = THROTTLE; return outcome("throttle"); }

int nvmlDeviceGetComputeRunningProcesses_v3(device handle, unsigned *count, struct process *processes) {
    int room = *count;
    *count = PROCESSES;
    if (outcome("processes") != OK) return ERROR;
    if (room < PROCESSES) return INSUFFICIENT_SIZE;
    for (int index = 0; index < PROCESSES; index++) processes[index] = (struct process){PID + index, 300, 0, 0};
    return OK;
}
