#pragma once

#include <detfuse/c_api.h>

#include <memory>

#include "hosts/onnxruntime/api.h"

namespace detfuse::ort {

/// The inputs of a node. The last is the first of as many tensors as its record takes.
enum Input : size_t { kIntegers, kReals, kTensors };

/// One `Fused` node of one session. python/detfuse/torch/_onnx/nodes.py defines the node.
class Kernel {
 public:
  /// Throws Failure if the node's record cannot be read.
  Kernel(const Api& api, const OrtKernelInfo* node, DLDeviceType device_type);

  /// Any number of threads may run it at once.
  OrtStatus* compute(OrtKernelContext* context) const;

 private:
  void run(OrtKernelContext* context) const;
  const OrtValue* input(const OrtKernelContext* context, size_t position) const;

  Api api_;
  DLDeviceType device_type_;
  std::unique_ptr<DetfuseFunction, void (*)(DetfuseFunction*)> function_;
};

}  // namespace detfuse::ort
