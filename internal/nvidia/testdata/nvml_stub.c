// A stand-in for libnvidia-ml.so.1 with three GPUs, compiled against go-nvml's
// nvml.h. STUB_* variables choose its behaviour, and -Dname=other takes a
// function away.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

enum { GPU = 0x10000, MIG = 0x20000 };

static int setting(const char *name, int otherwise) {
  const char *value = getenv(name);
  return value ? atoi(value) : otherwise;
}
static int number(nvmlDevice_t d) { return (long)d.handle & 0xff; }
static int lost_late(nvmlDevice_t d) { return number(d) == setting("STUB_LOST_LATE", -1); }

// On GPU 1, each function whose name holds STUB_FAIL returns STUB_CODE. STUB_ON names another GPU.
static int fails(const char *function, nvmlDevice_t d) {
  const char *name = getenv("STUB_FAIL");
  return name && strstr(function, name) && !((long)d.handle & MIG) && number(d) == setting("STUB_ON", 1);
}
#define MAY_FAIL(d) if (fails(__func__, d)) return setting("STUB_CODE", NVML_ERROR_UNKNOWN)

nvmlReturn_t nvmlInit_v2(void) {
  dprintf(1, "a library may print {anything}");
  if (setting("STUB_CRASH", 0)) raise(SIGSEGV);
  while (setting("STUB_HANG", 0)) pause();
  return setting("STUB_INIT", NVML_SUCCESS);
}

const char *nvmlErrorString(nvmlReturn_t r) { return r == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "stub error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *s, unsigned n) {
  snprintf(s, n, "570.158.01");
  return setting("STUB_VERSIONS", NVML_SUCCESS);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
  *version = 12080;
  return setting("STUB_VERSIONS", NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *n) {
  *n = 3;
  return setting("STUB_COUNT", NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned i, nvmlDevice_t *d) {
  d->handle = (void *)(long)(GPU + (i + setting("STUB_ROTATE", 0)) % 3);
  MAY_FAIL(*d);
  return (int)i == setting("STUB_LOST", -1) ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t d, nvmlPciInfo_t *pci) {
  MAY_FAIL(d);
  pci->bus = 0x0a + number(d);
  snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, pci->bus, 0);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *s, unsigned n) {
  MAY_FAIL(d);
  snprintf(s, n, "Stub GPU%s", !((long)d.handle & MIG) ? "" : number(d) ? " MIG 1g.10gb" : " MIG 3g.40gb");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *s, unsigned n) {
  MAY_FAIL(d);
  snprintf(s, n, "GPU-%d", number(d));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t d, nvmlMemory_t *memory) {
  MAY_FAIL(d);
  memory->total = 80ULL << 30;
  return lost_late(d) ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t d, int *major, int *minor) {
  MAY_FAIL(d);
  *major = 9, *minor = 0;
  return NVML_SUCCESS;
}

// GPU 1 asks for STUB_RECOVERY.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int n, nvmlFieldValue_t *field) {
  MAY_FAIL(d);
  memset(&field->value, 0xff, sizeof field->value);
  field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
  field->value.uiVal = number(d) == 1 ? setting("STUB_RECOVERY", 0) : 0;
  field->nvmlReturn = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION ? setting("STUB_FIELD", NVML_SUCCESS) : NVML_ERROR_NOT_SUPPORTED;
  return NVML_SUCCESS;
}

// GPU 0 is split, GPU 1 will be after a reset, and GPU 2 has no MIG.
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *current, unsigned *pending) {
  MAY_FAIL(d);
  *current = number(d) == 0, *pending = 1;
  return number(d) == 2 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t d, unsigned *n) {
  MAY_FAIL(d);
  *n = 7;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t d, unsigned i, nvmlDevice_t *mig) {
  MAY_FAIL(d);
  mig->handle = (void *)(long)(MIG + i);
  return i % 3 == 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

// STUB_ATTRIBUTES is its return code.
nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t d, nvmlDeviceAttributes_t *a) {
  if (setting("STUB_NO_DETAILS", 0)) abort();
  unsigned n = number(d) ? 1 : 3;
  a->gpuInstanceSliceCount = a->computeInstanceSliceCount = n;
  a->memorySizeMB = n == 1 ? 9984 : 40448, a->multiprocessorCount = 16 * n;
  a->sharedCopyEngineCount = n + 1, a->sharedDecoderCount = n + 2, a->sharedEncoderCount = n + 3;
  a->sharedJpegCount = n + 4, a->sharedOfaCount = n + 5;
  return setting("STUB_ATTRIBUTES", NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t d, nvmlGpuVirtualizationMode_t *mode) {
  if (setting("STUB_NO_DETAILS", 0)) abort();
  MAY_FAIL(d);
  *mode = setting("STUB_VIRTUALIZATION", NVML_GPU_VIRTUALIZATION_MODE_NONE);
  return NVML_SUCCESS;
}

#define FILL_FABRIC(info)                                                  \
  for (int i = 0; i < NVML_GPU_FABRIC_UUID_LEN; i++)                       \
    info->clusterUuid[i] = setting("STUB_ZERO_CLUSTER", 0) ? 0 : 0x11 * i; \
  info->cliqueId = 4000000000u;                                            \
  info->status = setting("STUB_STATUS", NVML_SUCCESS);                     \
  info->state = setting("STUB_STATE", NVML_GPU_FABRIC_STATE_COMPLETED)

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t d, nvmlGpuFabricInfo_t *info) {
  MAY_FAIL(d);
  FILL_FABRIC(info);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t d, nvmlGpuFabricInfoV_t *info) {
  MAY_FAIL(d);
  int version = info->version >> 24;
  if (version > setting("STUB_NEWEST", 3)) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  FILL_FABRIC(info);
  info->healthMask = setting("STUB_MASK", 0);
  if (version == 3) info->healthSummary = setting("STUB_HEALTH", NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY);
  return NVML_SUCCESS;
}

// GPU 1 has the faults that these settings name.
static int fault(nvmlDevice_t d, const char *name) { return number(d) == 1 ? setting(name, 0) : 0; }

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
  MAY_FAIL(d);
  *corrected = 5, *uncorrected = 3, *pending = fault(d, "STUB_REMAP_PENDING"), *failed = fault(d, "STUB_REMAP_FAILED");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t d, nvmlEnableState_t *pending) {
  MAY_FAIL(d);
  *pending = fault(d, "STUB_RETIREMENT");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t d, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter, unsigned long long *n) {
  MAY_FAIL(d);
  *n = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC ? fault(d, "STUB_ECC") : 9;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t d, nvmlEccSramErrorStatus_t *status) {
  MAY_FAIL(d);
  status->aggregateUncParity = 2, status->bThresholdExceeded = fault(d, "STUB_SRAM");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t d, nvmlRepairStatus_t *status) {
  MAY_FAIL(d);
  status->bTpcRepairPending = fault(d, "STUB_REPAIR");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t d, nvmlUnrepairableMemoryStatus_v1_t *status) {
  MAY_FAIL(d);
  status->bUnrepairableMemory = fault(d, "STUB_UNREPAIRABLE");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t d, unsigned long long *reasons) {
  MAY_FAIL(d);
  *reasons = fault(d, "STUB_CLOCKS");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t d, unsigned long long *reasons) {
  MAY_FAIL(d);
  *reasons = fault(d, "STUB_CLOCKS");
  return NVML_SUCCESS;
}
