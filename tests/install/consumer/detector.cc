#include <detfuse/detfuse.h>

#include <iostream>

namespace df = detfuse;

// These stand for another version of LLVM in the program. detfuse's copy defines both names too.
extern "C" const char* LLVMInitializeX86Target() { return "its own"; }
namespace llvm::sys {
const char* getHostCPUName() { return " LLVM"; }
}  // namespace llvm::sys

void detect() {
  df::Graph graph("detect");
  const df::Value boxes = graph.input("boxes", df::DType::Float32, {df::kAny, 4});
  const df::Value scores = graph.input("scores", df::DType::Float32, {df::kAny});
  const df::Pipeline nms = graph.compile({df::nms(boxes, scores, 0.5)});

  float corners[] = {0, 0, 9, 9, 0, 0, 9, 8, 20, 20, 30, 30};
  float confidences[] = {0.8F, 0.9F, 0.6F};
  const df::Array box_array(corners, df::DType::Float32, {3, 4});
  const df::Array kept = nms({box_array, df::Array(confidences, df::DType::Float32, {3})})[0];

  const DLTensor view = df::to_dlpack(kept);
  std::cout << "detfuse " << DETFUSE_VERSION << " keeps";
  for (int64_t i = 0; i < view.shape[0]; ++i) {
    std::cout << " " << static_cast<const int64_t*>(view.data)[i];
  }
  try {
    nms({box_array, df::Array(confidences, df::DType::Float32, {2})});
  } catch (const df::ShapeError&) {
    std::cout << "\nShapeError\n";
  }
  std::cout << LLVMInitializeX86Target() << llvm::sys::getHostCPUName() << "\n";
}
