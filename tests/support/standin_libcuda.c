/* A test double for the driver. It lists GPUs and can run nothing.
   STANDIN_GPUS=86,35   STANDIN_LEVEL=12040   STANDIN_FAULT=crash, hang, or cuInit's status
   STANDIN_START=14: seconds to start, unless another client has it started.
   The GPUs are listed fastest first, and lie on the bus in the other order. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static int gpus[16], buses[16], count;

static int numbers(const char *text, int *found) {
  int n = 0;
  for (char *end; text && *text && n < 16; text = end + (*end == ',')) {
    found[n] = strtol(text, &end, 10);
    if (end == text) break;
    n++;
  }
  return n;
}

int cuInit(unsigned flags) {
  const char *fault = getenv("STANDIN_FAULT"), *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (fault && !strcmp(fault, "crash")) abort();
  if (fault && !strcmp(fault, "hang")) sleep(600);
  if (fault) return atoi(fault);
  if (getenv("STANDIN_START")) {
    int clients = open("/tmp/standin-clients", O_CREAT | O_RDWR, 0666);
    if (!flock(clients, LOCK_EX | LOCK_NB)) {
      fputs("stand-in: starting\n", stderr);
      sleep(atoi(getenv("STANDIN_START")));
    }
    flock(clients, LOCK_SH);
  }
  const char *order = getenv("CUDA_DEVICE_ORDER");
  int all[16], chosen[16], total = numbers(getenv("STANDIN_GPUS"), all);
  int wanted = visible ? numbers(visible, chosen) : total;
  for (count = 0; count < wanted; count++) {
    int index = visible ? chosen[count] : count;
    if (index < 0 || index >= total) break;
    if (order && !strcmp(order, "PCI_BUS_ID")) index = total - 1 - index;
    gpus[count] = all[index], buses[count] = total - index;
  }
  return count ? 0 : 100;
}

int cuDriverGetVersion(int *level) {
  *level = getenv("STANDIN_LEVEL") ? atoi(getenv("STANDIN_LEVEL")) : 12040;
  return 0;
}
int cuDeviceGetCount(int *n) { *n = count; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) {
  snprintf(name, size, "Stand-in %d", gpus[device]);
  return 0;
}
int cuDeviceGetAttribute(int *value, int key, int device) {
  *value = key == 75 ? gpus[device] / 10 : key == 76 ? gpus[device] % 10 : key == 16 ? 16 : 1024;
  return 0;
}
int cuDeviceComputeCapability(int *major, int *minor, int device) {
  *major = gpus[device] / 10, *minor = gpus[device] % 10;
  return 0;
}
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 4ul << 30; return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) {
  snprintf(id, size, "0000:%02x:00.0", buses[device]);
  return 0;
}
int cuGetErrorName(int error, const char **text) { *text = "STAND_IN"; return 0; }
int cuGetErrorString(int error, const char **text) { *text = "stand-in"; return 0; }
