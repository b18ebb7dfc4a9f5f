#pragma once

#include <dlpack/dlpack.h>

#include <vector>

#include "hosts/onnxruntime/api.h"

namespace detfuse::ort {

/// A view of one of ONNX Runtime's tensors, all of which are row-major.
class Tensor {
 public:
  /// Throws Failure if detfuse has no such element type.
  Tensor(const Api& api, const OrtValue* value);

  void* data() const { return data_; }
  DLDataType dtype() const { return dtype_; }
  size_t element_count() const;
  /// It is valid while this object is.
  DLTensor on(DLDevice device) const;

 private:
  void* data_;
  DLDataType dtype_{};
  std::vector<int64_t> shape_;
};

/// ONNX's name for one of detfuse's element types.
std::string name_of(DLDataType dtype);

}  // namespace detfuse::ort
