#ifndef DETFUSE_C_API_H_
#define DETFUSE_C_API_H_

/// detfuse's C interface, <detfuse/c_api.h>: it loads a function that Python saved, and calls it on
/// DLPack tensors. Link to libdetfuse.so, which is `detfuse::c` in CMake.
///
/// The ABI only grows, so a program works with every later library. A struct that the caller fills
/// starts with `size`, its `sizeof`, and zero is the default of each other field. A struct that the
/// library owns may gain fields at its end. Any number of threads may use a handle at once.

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// It rises whenever this header gains something.
#define DETFUSE_ABI_VERSION 1
/// That of the library, which must be at least the header's.
int32_t detfuse_abi_version(void);
/// The release, such as "0.1.0".
const char* detfuse_version(void);

// Errors

/// After a failure, each handle that the function was to give is NULL, and the next call works.
typedef int32_t DetfuseStatus;
enum {
  DETFUSE_OK = 0,
  /// Any bad argument that has no code of its own, such as a null pointer or a damaged file.
  DETFUSE_ARGUMENT_ERROR = 1,
  DETFUSE_SHAPE_ERROR = 2,
  DETFUSE_DTYPE_ERROR = 3,
  /// An index in the data was out of range.
  DETFUSE_BOUNDS_ERROR = 4,
  /// The same, but in an earlier call whose checks were deferred.
  DETFUSE_DEFERRED_BOUNDS_ERROR = 5,
  DETFUSE_GRADIENT_ERROR = 6,
  DETFUSE_OUT_OF_MEMORY = 7,
  /// The CUDA driver or NVRTC is missing, or reported a failure.
  DETFUSE_DEVICE_ERROR = 8,
  /// A bug in detfuse, or an exception from one of the caller's callbacks.
  DETFUSE_INTERNAL_ERROR = 9,
  /// The system could not open or read a file.
  DETFUSE_FILE_ERROR = 10
};
/// The message of this thread's last failure, or "". It is valid until the thread's next failure.
const char* detfuse_last_error(void);

// Loading

typedef struct DetfuseFunction DetfuseFunction;

typedef struct DetfuseLoadOptions {
  size_t size;
  /// Nonzero to use the kernels that were compiled into the file. They are code, so set it only for
  /// a file that you trust. Otherwise they are ignored, and the first call compiles its own.
  int64_t trust_kernels;
} DetfuseLoadOptions;

/// Loads what `save` wrote. `options` may be NULL, here and wherever else it is taken.
DetfuseStatus detfuse_load_file(const char* path, const DetfuseLoadOptions* options,
                                DetfuseFunction** function);
/// The same from memory, which may be freed on return.
DetfuseStatus detfuse_load_bytes(const void* data, size_t bytes, const DetfuseLoadOptions* options,
                                 DetfuseFunction** function);
/// Loads the string that `torch.ops.detfuse.fused` takes first. It need not end in a zero.
DetfuseStatus detfuse_load_record(const char* text, size_t length, DetfuseFunction** function);
/// Results and prepared calls may outlive their function. Each `free` accepts NULL.
void detfuse_free_function(DetfuseFunction* function);

enum {
  DETFUSE_TENSOR = 0,
  DETFUSE_INTEGER = 1,
  DETFUSE_REAL = 2,
  /// A number that is passed among the tensors, as one with no axes. `torch.jit.trace` makes these.
  DETFUSE_SIZE = 3,
  /// One or more tensors of one type and rank. Only a file has these.
  DETFUSE_LIST = 4
};

/// A parameter or a result.
typedef struct DetfuseValueInfo {
  const char* name;
  int32_t kind;
  int32_t ndim;
  /// As it was when the file was saved. `bits` is 0 where that is not known, as in a record.
  DLDataType dtype;
} DetfuseValueInfo;

typedef struct DetfuseFunctionInfo {
  const char* name;
  const DetfuseValueInfo* const* parameters;
  size_t parameter_count;
  const DetfuseValueInfo* const* results;
  size_t result_count;
} DetfuseFunctionInfo;

/// What this and the other `describe` functions give lives as long as the handle.
DetfuseStatus detfuse_describe(const DetfuseFunction* function, const DetfuseFunctionInfo** info);

// Plain calls

/// Each group is in the order of its parameters. Tensors may have any strides, must share a device,
/// and are never written. On CUDA they must be ready on the call's stream, and their memory may be
/// reused only in its order.
typedef struct DetfuseArguments {
  size_t size;
  const DLTensor* tensors;
  size_t tensor_count;
  const int64_t* integers;
  size_t integer_count;
  const double* reals;
  size_t real_count;
  /// For each list, how many of `tensors` it takes.
  const size_t* list_lengths;
  size_t list_count;
} DetfuseArguments;

/// What a call asks of an allocator.
typedef struct DetfuseRequest {
  /// At least 1, so nothing is asked for an empty result.
  size_t bytes;
  DLDevice device;
  void* stream;
  /// The position of the result that is to lie here, or -1 for scratch. A call may ask for the same
  /// result again, and then returns the later memory.
  int64_t result;
  /// For a result: its type and row-major shape. Unless `is_exact`, the shape is a capacity, since
  /// a size is still to come from data, and the result may be a view of the memory's start.
  DLDataType dtype;
  int32_t ndim;
  const int64_t* shape;
  int32_t is_exact;
} DetfuseRequest;

/// The caller's source of memory. The struct is copied, but `context` must last until all that it
/// gave is released.
typedef struct DetfuseAllocator {
  size_t size;
  void* context;
  /// Runs on the calling thread, and returns memory that is aligned to 64 bytes. If it returns
  /// NULL, caches are emptied and it is asked once more. It may set `*handle` to a value of its
  /// own, which is otherwise the memory's address.
  void* (*allocate)(void* context, const DetfuseRequest* request, void** handle);
  /// May run on any thread, and while work that uses the memory is queued on the request's stream.
  void (*release)(void* context, void* handle);
} DetfuseAllocator;

/// The caller's own threads. Two pools whose idle threads spin would take cores from each other.
typedef struct DetfuseThreadPool {
  size_t size;
  void* context;
  /// Calls `task(argument, i)` for each i below `count`, on any threads and in any order, and
  /// returns when all have. Kernels keep their tiles on those threads' stacks, which need 1 MiB.
  void (*run)(void* context, void (*task)(void*, size_t), void* argument, size_t count);
  /// The most tasks that it runs at once; by default one for each processor.
  size_t threads;
} DetfuseThreadPool;

typedef struct DetfuseCallOptions {
  size_t size;
  /// A CUstream or cudaStream_t; NULL is the legacy default stream. The CPU ignores it.
  void* stream;
  /// For results and scratch; NULL is detfuse's own cache.
  const DetfuseAllocator* allocator;
  /// Where to run if no argument is a tensor; by default the CPU.
  DLDevice device;
  /// Nonzero keeps a CUDA call from waiting for its bounds checks, as does saving a function that
  /// has `checks="deferred"`. This thread's next call or wait then reports a failure.
  int32_t defer_checks;
  /// Nonzero lets a CUDA call that waits for sizes or checks return while its last kernels run.
  int32_t return_early;
  /// For the CPU's kernels, and for compiling; NULL is OpenMP's. Results do not depend on it.
  const DetfuseThreadPool* thread_pool;
} DetfuseCallOptions;

/// Fills `results` with new row-major tensors on the arguments' device, which are ready on the
/// call's stream. Each is freed by its `deleter`. The first call for a device, and for each class
/// of types and layouts, compiles; sizes are free to change.
DetfuseStatus detfuse_call(const DetfuseFunction* function, const DetfuseArguments* arguments,
                           const DetfuseCallOptions* options, DLManagedTensor** results,
                           size_t result_count);

/// The allocator's handle for the memory at whose start a result of `detfuse_call` lies, so that a
/// host can take it over with no copy. NULL if it is empty, or is not from the caller's allocator.
void* detfuse_handle_of(const DLManagedTensor* result);

/// Waits for the stream, and reports the first failure of this thread's deferred checks.
DetfuseStatus detfuse_synchronize(DLDevice device, void* stream);

// Memory, for a program that does not use CUDA itself

/// A new row-major tensor from detfuse's cache, for use on `stream`. It is aligned to 256 bytes,
/// and is not initialised.
DetfuseStatus detfuse_empty(DLDataType dtype, const int64_t* shape, int32_t ndim, DLDevice device,
                            void* stream, DLManagedTensor** tensor);
/// Copies, in the order of `stream`, between row-major tensors of one type and shape that do not
/// overlap. They are on one device, or one is on the host. Only a copy to the host waits.
DetfuseStatus detfuse_copy(const DLTensor* to, const DLTensor* from, void* stream);

// Prepared, padded calls, for serving

typedef struct DetfusePrepared DetfusePrepared;
typedef struct DetfusePadded DetfusePadded;

/// Compiles and loads for the device, types and layouts of `largest`. Its tensors need no data, but
/// for those of the kind DETFUSE_SIZE. Only the options' stream and device are used.
DetfuseStatus detfuse_prepare(const DetfuseFunction* function, const DetfuseArguments* largest,
                              const DetfuseCallOptions* options, DetfusePrepared** prepared);
void detfuse_free_prepared(DetfusePrepared* prepared);

/// What the largest arguments need. Smaller ones need no more.
typedef struct DetfusePreparedInfo {
  /// They have no data.
  const DLTensor* results;
  size_t result_count;
  size_t workspace_bytes;
} DetfusePreparedInfo;
DetfuseStatus detfuse_describe_prepared(const DetfusePrepared* prepared,
                                        const DetfusePreparedInfo** info);

/// A call on the caller's memory, with no device allocation, compilation or wait, which a CUDA
/// graph may capture. Each of `results` is row-major, is aligned to 16 bytes and has at least as
/// many elements as this call needs. `workspace` is on the same device, is aligned to 256 bytes,
/// and must last as long as `padded` is used. None of them may overlap another, or an argument.
DetfuseStatus detfuse_call_prepared(const DetfusePrepared* prepared,
                                    const DetfuseArguments* arguments, const DLTensor* results,
                                    size_t result_count, void* workspace, size_t workspace_bytes,
                                    void* stream, DetfusePadded** padded);
void detfuse_free_padded(DetfusePadded* padded);

/// An axis of a result whose size comes from data.
typedef struct DetfuseLength {
  size_t result;
  size_t axis;
  /// An int64 with no axes, in the workspace.
  DLTensor value;
} DetfuseLength;

typedef struct DetfusePaddedInfo {
  /// Views of the start of the caller's tensors, with each size from data at its capacity. Elements
  /// past a length are -1 in int64 results, and otherwise 0.
  const DLTensor* results;
  size_t result_count;
  const DetfuseLength* const* lengths;
  size_t length_count;
  /// An int64 with no axes, in the workspace: 0, unless a check failed.
  DLTensor status;
} DetfusePaddedInfo;
DetfuseStatus detfuse_describe_padded(const DetfusePadded* padded, const DetfusePaddedInfo** info);

/// Waits for the call's stream, and fails as a plain call would have. It reads the workspace anew
/// each time, so it also serves each replay of a CUDA graph.
DetfuseStatus detfuse_check_padded(const DetfusePadded* padded);

#ifdef __cplusplus
}
#endif

#endif  // DETFUSE_C_API_H_
