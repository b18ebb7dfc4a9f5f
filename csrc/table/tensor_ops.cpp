#include "csrc/ops/tensor/creation.h"
#include "csrc/ops/tensor/elementwise.h"
#include "csrc/ops/tensor/gradient.h"
#include "csrc/ops/tensor/indexing.h"
#include "csrc/ops/tensor/join.h"
#include "csrc/ops/tensor/masks.h"
#include "csrc/ops/tensor/maths.h"
#include "csrc/ops/tensor/primitives.h"
#include "csrc/ops/tensor/rearranging.h"
#include "csrc/ops/tensor/reductions.h"
#include "csrc/ops/tensor/scatter.h"
#include "csrc/ops/tensor/sorting.h"
#include "csrc/ops/tensor/statistics.h"
#include "csrc/ops/tensor/views.h"
#include "csrc/table/entries.h"

namespace detfuse::table {
namespace {

Value arange_from(const Graph& graph, const Value& start, const Value& end, const Value& step,
                  std::optional<DType> dtype) {
  return arange(graph, start, end, step, dtype);
}

Value load_from(const std::variant<Value, List>& source, const std::vector<Value>& indices,
                const Value& mask, const Value& fill) {
  if (const auto* tensor = std::get_if<Value>(&source)) return load(*tensor, indices, mask, fill);
  if (indices.empty()) throw ArgumentError("load: the first index into a list is the item's");
  return load(std::get<List>(source), indices[0], {indices.begin() + 1, indices.end()}, mask, fill);
}

Value unchanged(const Value& x) { return x; }
Shape shape_of(const Value& x) { return x.shape(); }
Value length_of(const List& list) { return list.length(); }
Value size_of_item(const List& list, const Value& item, int64_t dim) {
  return list.size(item, dim);
}

}  // namespace

void add_tensor_ops(Entries& entries) {
#define OP(name) entries.add(#name, detfuse::name)
  // clang-format off
  OP(to); OP(to_integer); OP(neg); OP(abs); OP(sign); OP(square); OP(relu); OP(logical_not);
  OP(bitwise_not); OP(add); OP(sub); OP(mul); OP(div); OP(floor_divide); OP(remainder); OP(fmod);
  OP(minimum); OP(maximum); OP(fma); OP(clamp); OP(where); OP(masked_fill); OP(add_scaled);
  OP(sub_scaled); OP(addcmul); OP(addcdiv); OP(lerp); OP(copysign); OP(nan_to_num);
  OP(eq); OP(ne); OP(lt); OP(le); OP(gt); OP(ge); OP(logical_and); OP(logical_or); OP(logical_xor);
  OP(bitwise_and); OP(bitwise_or); OP(bitwise_xor); OP(bitwise_left_shift); OP(bitwise_right_shift);
  OP(floor); OP(ceil); OP(round); OP(round_to); OP(trunc); OP(frac); OP(reciprocal); OP(sqrt);
  OP(rsqrt); OP(exp); OP(exp2); OP(expm1); OP(log); OP(log2); OP(log10); OP(log1p); OP(logit);
  OP(sin); OP(cos); OP(tan); OP(asin); OP(acos); OP(atan); OP(atan2); OP(tanh); OP(sigmoid);
  OP(erf); OP(pow); OP(hypot); OP(deg2rad); OP(rad2deg); OP(isnan); OP(isinf); OP(isfinite);
  OP(full); OP(full_like); OP(linspace); OP(tensor);
  OP(permute); OP(transpose); OP(flip); OP(reshape); OP(flatten); OP(unsqueeze); OP(squeeze);
  OP(expand); OP(repeat); OP(meshgrid); OP(narrow); OP(select); OP(unbind); OP(split); OP(chunk);
  OP(split_with_sizes); OP(cat); OP(stack);
  OP(roll); OP(tril); OP(triu); OP(diff); OP(repeat_interleave);
  OP(sum); OP(mean); OP(any); OP(all); OP(amax); OP(amin); OP(argmax); OP(argmin); OP(max); OP(min);
  OP(softmax); OP(log_softmax); OP(logsumexp); OP(cumsum); OP(prod); OP(count_nonzero); OP(aminmax);
  OP(var_mean); OP(vector_norm); OP(cdist);
  OP(matmul); OP(mm); OP(bmm); OP(mv); OP(dot); OP(outer); OP(cross); OP(einsum);
  OP(scatter); OP(scatter_reduce); OP(index_add); OP(index_put); OP(index_fill); OP(index_copy);
  OP(sort); OP(argsort); OP(topk); OP(unique); OP(searchsorted); OP(nonzero); OP(masked_select);
  OP(gather); OP(index_select); OP(take_along_dim); OP(index);
  OP(compute); OP(reduce); OP(fold); OP(suppress); OP(batched_suppress); OP(grad); OP(detach);
  OP(with_gradient);
  // clang-format on
#undef OP
  entries.add("arange", arange_from);
  entries.add("clone", unchanged);
  entries.add("load", load_from);
  entries.add("shape", shape_of);
  entries.add("length", length_of);
  entries.add("item_size", size_of_item);
  entries.add("var", variance);
  entries.add("std", standard_deviation);
}

}  // namespace detfuse::table
