#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

/// The part of PyTorch's stable C interface that this library uses, all of which 2.10 has. It is
/// declared here so that building detfuse needs no PyTorch.
namespace detfuse::libtorch {

/// 0 is success. PyTorch logs the reason for a failure.
using Status = int32_t;
/// One argument or result of an op. A number lies in its first bytes, and all else is a pointer
/// that the reader owns. An optional is null, or a `new Word` that holds its value.
using Word = uint64_t;
/// It takes over the op's arguments in `stack`, and leaves the results at its start.
using Kernel = void (*)(Word* stack, uint64_t argument_count, uint64_t result_count);

/// The version whose conventions the kernels follow, which later ones adapt to.
inline constexpr uint64_t kAbiVersion = (uint64_t{2} << 56) | (uint64_t{10} << 48);

struct TensorObject;
struct ListObject;
struct StringObject;
struct LibraryObject;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): PyTorch's names.
extern "C" {
Status aoti_torch_library_init_fragment(const char* space, const char* file, uint32_t line,
                                        LibraryObject** library);
Status aoti_torch_library_init_impl(const char* space, const char* dispatch_key, const char* file,
                                    uint32_t line, LibraryObject** library);
Status aoti_torch_library_def(LibraryObject* library, const char* schema);
Status torch_library_impl(LibraryObject* library, const char* name, Kernel kernel,
                          uint64_t version);

Status torch_new_list_reserve_size(size_t size, ListObject** list);
Status torch_list_size(ListObject* list, size_t* size);
Status torch_list_get_item(ListObject* list, size_t position, Word* item);
Status torch_list_push_back(ListObject* list, Word item);
/// It leaves the items alone.
Status torch_delete_list(ListObject* list);

Status torch_string_length(StringObject* string, size_t* length);
Status torch_string_c_str(StringObject* string, const char** text);
Status torch_delete_string(StringObject* string);

Status aoti_torch_is_defined(TensorObject* tensor, bool* is_defined);
Status aoti_torch_get_layout(TensorObject* tensor, int32_t* layout);
Status aoti_torch_get_dtype(TensorObject* tensor, int32_t* dtype);
Status aoti_torch_get_device_type(TensorObject* tensor, int32_t* type);
Status aoti_torch_get_device_index(TensorObject* tensor, int32_t* index);
Status aoti_torch_get_dim(TensorObject* tensor, int64_t* rank);
Status aoti_torch_get_sizes(TensorObject* tensor, int64_t** sizes);
Status aoti_torch_get_strides(TensorObject* tensor, int64_t** strides);
Status torch_get_const_data_ptr(TensorObject* tensor, const void** data);
Status aoti_torch_empty_strided(int64_t rank, const int64_t* sizes, const int64_t* strides,
                                int32_t dtype, int32_t device_type, int32_t device_index,
                                TensorObject** tensor);
/// The result shares the storage of `tensor`, but is no view to autograd.
Status aoti_torch__reinterpret_tensor(TensorObject* tensor, int64_t rank, const int64_t* sizes,
                                      const int64_t* strides, int64_t offset, TensorObject** view);
Status aoti_torch_delete_tensor_object(TensorObject* tensor);

// The numbers of PyTorch's enums are not stable, so each has a function.
int32_t aoti_torch_layout_strided();
int32_t aoti_torch_device_type_cpu();
int32_t aoti_torch_device_type_cuda();
int32_t aoti_torch_dtype_bool();
int32_t aoti_torch_dtype_uint8();
int32_t aoti_torch_dtype_int8();
int32_t aoti_torch_dtype_uint16();
int32_t aoti_torch_dtype_int16();
int32_t aoti_torch_dtype_int32();
int32_t aoti_torch_dtype_int64();
int32_t aoti_torch_dtype_float16();
int32_t aoti_torch_dtype_bfloat16();
int32_t aoti_torch_dtype_float32();
int32_t aoti_torch_dtype_float64();

/// Only libtorch_cuda.so has it, so it is looked up when it is needed.
Status aoti_torch_get_current_cuda_stream(int32_t device_index, void** stream);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

inline void require_success(Status status) {
  if (status != 0) throw std::runtime_error("detfuse: a call of PyTorch's C interface failed");
}

/// What a function of the interface gives through its last parameter.
template <class Object, class Result>
Result ask(Status (*function)(Object*, Result*), Object* object) {
  Result result{};
  require_success(function(object, &result));
  return result;
}

}  // namespace detfuse::libtorch
