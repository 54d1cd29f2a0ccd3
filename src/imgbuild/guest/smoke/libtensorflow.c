/* One smoke test of the C API, named by the argument. runner.py gives its input and checks it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorflow/c/c_api.h>
#include <tensorflow/c/eager/c_api.h>

typedef TFE_TensorHandle *Tensor;

static TF_Status *status;
static TFE_Context *context;

static void check(void) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

static double next(void) {
  double value;
  if (scanf("%lf", &value) != 1) exit(2);
  return value;
}

/* `values` may be NULL, to read them from standard input. */
static Tensor make(TF_DataType type, int rank, const int64_t *shape, const double *values) {
  size_t count = 1;
  for (int i = 0; i < rank; i++) count *= shape[i];
  TF_Tensor *tensor = TF_AllocateTensor(type, shape, rank, count * 4);
  for (size_t i = 0; i < count; i++) {
    double value = values ? values[i] : next();
    if (type == TF_FLOAT) ((float *)TF_TensorData(tensor))[i] = value;
    else ((int32_t *)TF_TensorData(tensor))[i] = value;
  }
  Tensor handle = TFE_NewTensorHandle(tensor, status);
  check();
  return handle;
}

static Tensor input(TF_DataType type) {
  int64_t shape[4];
  int rank = next();
  for (int i = 0; i < rank; i++) shape[i] = next();
  return make(type, rank, shape, NULL);
}

static Tensor run(const char *name, Tensor a, Tensor b, Tensor c) {
  TFE_Op *op = TFE_NewOp(context, name, status);
  check();
  Tensor inputs[] = {a, b, c}, output;
  for (int i = 0; i < 3 && inputs[i]; i++) {
    TFE_OpAddInput(op, inputs[i], status);
    check();
  }
  if (strstr(name, "Conv2D")) {
    TFE_OpSetAttrIntList(op, "strides", (int64_t[]){1, 1, 1, 1}, 4);
    TFE_OpSetAttrString(op, "padding", "VALID", 5);
  }
  TFE_Execute(op, &output, &(int){1}, status);
  check();
  return output;
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  status = TF_NewStatus();
  context = TFE_NewContext(TFE_NewContextOptions(), status);
  check();
  Tensor rate = make(TF_FLOAT, 0, NULL, NULL);
  Tensor image = input(TF_FLOAT), filter = input(TF_FLOAT);
  Tensor table = input(TF_FLOAT), ids = input(TF_INT32);

  Tensor result, computed; /* the device is that of `computed` */
  if (!strcmp(argv[1], "embedding")) {
    result = computed = run("GatherV2", table, ids, make(TF_INT32, 0, NULL, (double[]){0}));
  } else {
    result = computed = run("Conv2D", image, filter, NULL);
    if (!strcmp(argv[1], "train-step")) {
      computed = run("Conv2DBackpropFilter", image, run("Shape", filter, NULL, NULL), result);
      result = run("Sub", filter, run("Mul", rate, computed, NULL), NULL);
    }
  }

  printf("%s", strstr(TFE_TensorHandleBackingDeviceName(computed, status), "GPU") ? "gpu" : "cpu");
  TF_Tensor *values = TFE_TensorHandleResolve(result, status);
  check();
  for (int64_t i = 0; i < TF_TensorElementCount(values); i++)
    printf(" %f", ((float *)TF_TensorData(values))[i]);
  printf("\n");
  return 0;
}
