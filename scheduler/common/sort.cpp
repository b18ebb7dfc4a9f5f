#include "scheduler/common/sort.h"

#include <bit>

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// An integer that is ordered as Tensor::Kind::Sort orders the key.
Expr ordinal(Expr key) {
  if (!is_float(key->type)) return key;
  const DType type = key->type == DType::Float64 ? DType::Int64 : DType::Int32;
  const Expr most = key->context->constant(highest(type), type);
  const Expr bits = bitcast(key + 0.0, type);
  return select(eq(key, key), select(lt(bits, 0), bits ^ most, bits), most);
}

/// The keys in as few words as their ranges allow, the most significant first.
std::vector<KeyWord> pack(llvm::ArrayRef<Expr> keys) {
  std::vector<KeyWord> words;
  for (const Expr given : keys) {
    const Expr key = cast(ordinal(given), DType::Int64);
    const int64_t least = key->range.min;
    const int bits = std::bit_width(static_cast<uint64_t>(key->range.max) - least);
    if (words.empty() || words.back().bits + bits > 63) {
      words.push_back({key, least, bits});
      continue;
    }
    KeyWord& word = words.back();
    word = {(word.value - word.least) << bits | (key - least), 0, word.bits + bits};
  }
  for (KeyWord& word : words) {
    if (word.value->range.within(Interval::of(DType::Int32)) || (word.least == 0 && word.bits < 32))
      word.value = cast(word.value, DType::Int32);
  }
  return words;
}

}  // namespace

StoredKeys store_keys(const Group& group, Setting& setting) {
  Group keys = group;
  keys.stage = nullptr;
  keys.reason = "a sort needs all of its keys, and reads each more than once";
  keys.values.clear();
  keys.outputs.clear();
  const Exprs shape = shape_of(group.axes);
  std::vector<KeyWord> words = pack(group.values);
  for (KeyWord& word : words) {
    const Expr value = word.value;
    // A stage that holds a word as it is needs no copy.
    if (value.is(Op::Load) && value->tensor->is_stage() && value->tensor->shape == shape &&
        value == load(setting.context, value->tensor, group.axes)) {
      word.stored = value->tensor;
      continue;
    }
    word.stored = setting.context.buffer("keys", value->type, shape);
    keys.values.push_back(value);
    keys.outputs.push_back(word.stored);
  }
  std::vector<Kernel> kernels;
  if (!keys.values.empty()) kernels = schedule_group(keys, setting.context.boolean(true), setting);

  Group sorting = group;
  sorting.stages = {group.stage};
  return {std::move(words), std::move(kernels), std::move(sorting)};
}

}  // namespace detfuse::scheduler
