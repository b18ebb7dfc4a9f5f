#include "codegen/analysis/kernel_name.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/StringExtras.h>

namespace detfuse::codegen {
namespace {

using ir::Tensor;

constexpr size_t kMaxOps = 3;
constexpr size_t kMaxOpLength = 32;

/// Loops outweigh any arithmetic, and that outweighs a view.
int weight_of(const Tensor& stage) {
  if (!stage.body || stage.body->has_loop) return ir::kMaxDepth;
  return stage.body.is(ir::Op::Load) ? 0 : stage.body->depth;
}

llvm::StringRef skeleton_of(const Tensor& stage) {
  switch (stage.kind) {
    case Tensor::Kind::Scatter: return "scatter";
    case Tensor::Kind::Sort: return "sort";
    case Tensor::Kind::Scan: return "scan";
    case Tensor::Kind::Suppress: return "suppress";
    case Tensor::Kind::Input:
    case Tensor::Kind::InputList:
    case Tensor::Kind::Choice:
    case Tensor::Kind::Map:
    case Tensor::Kind::Buffer: break;
  }
  return "";
}

void append_words(std::string& name, llvm::StringRef text) {
  bool in_word = false;
  for (const char c : text.take_front(kMaxOpLength)) {
    if (llvm::isAlnum(c) && !in_word) name += '_';
    in_word = llvm::isAlnum(c);
    if (in_word) name += c;
  }
}

}  // namespace

std::string kernel_name(const scheduler::Kernel& kernel) {
  llvm::MapVector<llvm::StringRef, int> weights;
  for (const Tensor* stage : kernel.stages) {
    int& weight = weights[stage->name];
    weight = std::max(weight, weight_of(*stage));
  }
  auto ops = weights.takeVector();
  while (ops.size() > kMaxOps) ops.erase(std::ranges::min_element(ops, llvm::less_second()));

  std::string name = "df";
  for (const auto& op : ops) append_words(name, op.first);
  const llvm::StringRef skeleton = kernel.stages.empty() ? "" : skeleton_of(*kernel.stages.back());
  if (name.find(skeleton.str()) == std::string::npos) append_words(name, skeleton);
  return name;
}

}  // namespace detfuse::codegen
