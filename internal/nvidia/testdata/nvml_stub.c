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

nvmlReturn_t nvmlInit_v2(void) {
  dprintf(1, "a library may print {anything}");
  if (setting("STUB_CRASH", 0)) raise(SIGSEGV);
  while (setting("STUB_HANG", 0)) pause();
  return setting("STUB_INIT", NVML_SUCCESS);
}

const char *nvmlErrorString(nvmlReturn_t r) { return r == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "stub error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *s, unsigned n) {
  snprintf(s, n, "570.158.01");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
  *version = 12080;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *n) {
  *n = 3;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned i, nvmlDevice_t *d) {
  d->handle = (void *)(long)(GPU + i);
  return (int)i == setting("STUB_LOST", -1) ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t d, nvmlPciInfo_t *pci) {
  pci->bus = 0x0a + number(d);
  snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, pci->bus, 0);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *s, unsigned n) {
  snprintf(s, n, "Stub GPU%s", !((long)d.handle & MIG) ? "" : number(d) ? " MIG 1g.10gb" : " MIG 3g.40gb");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *s, unsigned n) {
  snprintf(s, n, "GPU-%d", number(d));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t d, nvmlMemory_t *memory) {
  memory->total = 80ULL << 30;
  return lost_late(d) ? NVML_ERROR_GPU_IS_LOST : setting("STUB_MEMORY", NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t d, int *major, int *minor) {
  *major = 9, *minor = 0;
  return NVML_SUCCESS;
}

// GPU 1 asks for STUB_RECOVERY.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int n, nvmlFieldValue_t *field) {
  memset(&field->value, 0xff, sizeof field->value);
  field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
  field->value.uiVal = number(d) == 1 ? setting("STUB_RECOVERY", 0) : 0;
  field->nvmlReturn = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION ? setting("STUB_FIELD", NVML_SUCCESS) : NVML_ERROR_NOT_SUPPORTED;
  return NVML_SUCCESS;
}

// GPU 0 is split, GPU 1 will be after a reset, and GPU 2 has no MIG.
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *current, unsigned *pending) {
  *current = number(d) == 0, *pending = 1;
  return number(d) == 2 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t d, unsigned *n) {
  *n = 7;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t d, unsigned i, nvmlDevice_t *mig) {
  mig->handle = (void *)(long)(MIG + i);
  return i % 3 == 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

#define FILL_FABRIC(info)                                                  \
  for (int i = 0; i < NVML_GPU_FABRIC_UUID_LEN; i++)                       \
    info->clusterUuid[i] = setting("STUB_ZERO_CLUSTER", 0) ? 0 : 0x11 * i; \
  info->cliqueId = 4000000000u;                                            \
  info->status = setting("STUB_STATUS", NVML_SUCCESS);                     \
  info->state = setting("STUB_STATE", NVML_GPU_FABRIC_STATE_COMPLETED)

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t d, nvmlGpuFabricInfo_t *info) {
  FILL_FABRIC(info);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t d, nvmlGpuFabricInfoV_t *info) {
  int version = info->version >> 24;
  if (version > setting("STUB_NEWEST", 3)) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  FILL_FABRIC(info);
  info->healthMask = setting("STUB_MASK", 0);
  if (version == 3) info->healthSummary = setting("STUB_HEALTH", NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY);
  return NVML_SUCCESS;
}
