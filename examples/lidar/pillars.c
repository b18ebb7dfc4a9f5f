// Runs the pipeline that save_pillars.py saved on a LiDAR sweep, with no Python. It prints the
// results' shapes, and writes their elements to a file, one result after another.

#include <detfuse/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kResults = 2 };
static const DLDevice kHost = {kDLCPU, 0};
static const DLDataType kFloat32 = {kDLFloat, 32, 1};

static void fail(const char* what, const char* detail) {
  fprintf(stderr, "pillars: %s%s\n", what, detail);
  exit(EXIT_FAILURE);
}

static void must(DetfuseStatus status) {
  if (status != DETFUSE_OK) fail(detfuse_last_error(), "");
}

// A .bin file is rows of float32, with no header.
static DLManagedTensor* read_sweep(const char* path, int columns) {
  FILE* const file = fopen(path, "rb");
  if (file == NULL || fseek(file, 0, SEEK_END) != 0) fail("cannot read ", path);
  const long bytes = ftell(file);
  const long row = columns * (long)sizeof(float);
  if (row <= 0 || bytes % row != 0) fail("that number of columns does not fit ", path);

  const int64_t shape[] = {bytes / row, columns};
  DLManagedTensor* points;
  must(detfuse_empty(kFloat32, shape, 2, kHost, NULL, &points));
  rewind(file);
  if (bytes > 0 && fread(points->dl_tensor.data, bytes, 1, file) != 1) fail("cannot read ", path);
  fclose(file);
  return points;
}

// A program that uses CUDA itself would describe its own memory in a DLTensor.
static DLManagedTensor* moved(DLManagedTensor* tensor, DLDevice device) {
  const DLTensor* const from = &tensor->dl_tensor;
  if (from->device.device_type == device.device_type) return tensor;
  DLManagedTensor* copy;
  must(detfuse_empty(from->dtype, from->shape, from->ndim, device, NULL, &copy));
  must(detfuse_copy(&copy->dl_tensor, from, NULL));
  tensor->deleter(tensor);
  return copy;
}

static void write_result(const char* name, const DLTensor* tensor, FILE* file) {
  size_t bytes = tensor->dtype.bits / 8;
  printf("%s:", name);
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    printf(" %lld", (long long)tensor->shape[axis]);
    bytes *= tensor->shape[axis];
  }
  printf("\n");
  if (bytes > 0 && fwrite(tensor->data, bytes, 1, file) != 1) fail("cannot write ", name);
}

int main(int argc, char** argv) {
  if (argc < 5) fail("give PIPELINE SWEEP.bin COLUMNS OUTPUT [--cuda] [--trust-kernels]", "");
  DLDevice device = kHost;
  DetfuseLoadOptions options = {.size = sizeof options};
  for (int i = 5; i < argc; ++i) {
    if (strcmp(argv[i], "--cuda") == 0) {
      device.device_type = kDLCUDA;
    } else if (strcmp(argv[i], "--trust-kernels") == 0) {
      options.trust_kernels = 1;
    } else {
      fail("unknown option ", argv[i]);
    }
  }

  DetfuseFunction* pillars;
  const DetfuseFunctionInfo* info;
  must(detfuse_load_file(argv[1], &options, &pillars));
  must(detfuse_describe(pillars, &info));

  DLManagedTensor* const points = moved(read_sweep(argv[2], atoi(argv[3])), device);
  const DetfuseArguments arguments = {
      .size = sizeof arguments, .tensors = &points->dl_tensor, .tensor_count = 1};
  DLManagedTensor* results[kResults];
  must(detfuse_call(pillars, &arguments, NULL, results, kResults));

  FILE* const output = fopen(argv[4], "wb");
  if (output == NULL) fail("cannot write ", argv[4]);
  for (int i = 0; i < kResults; ++i) {
    DLManagedTensor* const result = moved(results[i], kHost);
    write_result(info->results[i]->name, &result->dl_tensor, output);
    result->deleter(result);
  }
  if (fclose(output) != 0) fail("cannot write ", argv[4]);
  points->deleter(points);
  detfuse_free_function(pillars);
  return EXIT_SUCCESS;
}
