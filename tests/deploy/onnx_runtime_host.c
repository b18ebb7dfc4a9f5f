// Runs a graph with one float input in ONNX Runtime, with no Python, and prints an int64 output.
//
//   onnx_runtime_host LIBRARY GRAPH INPUT OUTPUT SIZE... < the input's bytes

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

static const OrtApi* api;

static void check(OrtStatus* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", api->GetErrorMessage(status));
  exit(1);
}

static OrtValue* read_input(char** sizes, size_t rank) {
  int64_t shape[8];
  size_t count = 1;
  for (size_t axis = 0; axis < rank; ++axis) count *= shape[axis] = atoi(sizes[axis]);
  OrtAllocator* allocator;
  OrtValue* input;
  void* data;
  check(api->GetAllocatorWithDefaultOptions(&allocator));
  check(api->CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                    &input));
  check(api->GetTensorMutableData(input, &data));
  if (fread(data, sizeof(float), count, stdin) != count) exit(2);
  return input;
}

static void print_integers(OrtValue* value) {
  OrtTensorTypeAndShapeInfo* info;
  size_t count;
  void* data;
  check(api->GetTensorTypeAndShape(value, &info));
  check(api->GetTensorShapeElementCount(info, &count));
  api->ReleaseTensorTypeAndShapeInfo(info);
  check(api->GetTensorMutableData(value, &data));
  for (size_t i = 0; i < count; ++i) printf("%ld ", (long)((const int64_t*)data)[i]);
  printf("\n");
}

int main(int argc, char** argv) {
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv* environment;
  check(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "host", &environment));
  const OrtValue* const input = read_input(argv + 5, argc - 5);
  // ONNX Runtime closes the library with the first session's options, and then opens it again.
  for (int round = 0; round < 2; ++round) {
    OrtSessionOptions* options;
    OrtSession* session;
    OrtValue* output = NULL;
    const char* const names[] = {argv[3], argv[4]};
    check(api->CreateSessionOptions(&options));
    check(api->RegisterCustomOpsLibrary_V2(options, argv[1]));
    check(api->CreateSession(environment, argv[2], options, &session));
    api->ReleaseSessionOptions(options);
    check(api->Run(session, NULL, names, &input, 1, names + 1, 1, &output));
    api->ReleaseSession(session);
    print_integers(output);
    api->ReleaseValue(output);
  }
  api->ReleaseEnv(environment);
  return 0;
}
