#include "python/bindings/ops.h"

#include <functional>
#include <unordered_map>
#include <utility>

#include "csrc/detfuse.h"
#include "python/bindings/reader.h"

namespace detfuse::python {
namespace {

using Op = std::function<nb::object(const Reader&, const nb::list&)>;

template <class Result, class... Parameters>
Op adapt(Result (*function)(Parameters...)) {
  return [function](const Reader& reader, const nb::list& arguments) {
    ensure(arguments.size() == sizeof...(Parameters), "an op got the wrong number of arguments");
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return to_python(function(reader.get<std::decay_t<Parameters>>(arguments[I])...));
    }
    (std::index_sequence_for<Parameters...>{});
  };
}

// The functions that are overloaded, that are members, or that take their options in a struct.

Value arange_from(const Graph& graph, const Value& start, const Value& end, const Value& step,
                  std::optional<DType> dtype) {
  return arange(graph, start, end, step, dtype);
}

Value resize(const Value& x, const Shape& size, const std::vector<Value>& scale_factor,
             const std::string& mode, bool align_corners, bool recompute, bool antialias) {
  return interpolate(x, {size, scale_factor, mode, align_corners, recompute, antialias});
}

Value load_from(const std::variant<Value, List>& source, const std::vector<Value>& indices,
                const Value& mask, const Value& fill) {
  if (const auto* tensor = std::get_if<Value>(&source)) return load(*tensor, indices, mask, fill);
  if (indices.empty()) throw ArgumentError("load: the first index into a list is the item's");
  return load(std::get<List>(source), indices[0], {indices.begin() + 1, indices.end()}, mask, fill);
}

Proposals generate(const Value& scores, const Value& deltas, const Value& sizes,
                   const Value& anchors, const Value& variances, const Value& pre_nms_top_n,
                   const Value& post_nms_top_n, const Value& nms_thresh, const Value& min_size,
                   const Value& eta, bool pixel_offset) {
  return generate_proposals(
      scores, deltas, sizes, anchors, variances,
      {pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset});
}

Proposals filter(const Value& proposals, const Value& objectness, const Value& sizes,
                 const Shape& levels, const Value& pre_nms_top_n, const Value& post_nms_top_n,
                 const Value& nms_thresh, const Value& score_thresh, const Value& min_size) {
  return filter_proposals(proposals, objectness, sizes, levels,
                          {pre_nms_top_n, post_nms_top_n, nms_thresh, score_thresh, min_size});
}

Detections postprocess(const Value& logits, const Value& regression, const Boxes& proposals,
                       const Value& sizes, const std::optional<Value>& counts,
                       const Value& score_thresh, const Value& nms_thresh, const Value& limit,
                       const BoxWeights& weights, const Value& min_size) {
  const PostprocessOptions options{score_thresh, nms_thresh, limit, weights, min_size};
  const auto* rows = std::get_if<Value>(&proposals);
  if (rows && counts) {
    return postprocess_detections(logits, regression, *rows, *counts, sizes, options);
  }
  if (rows || counts) {
    throw ArgumentError(
        "postprocess_detections: give either a list of proposals, or one tensor and its counts");
  }
  return postprocess_detections(logits, regression, std::get<List>(proposals), sizes, options);
}

Value decorate(const Value& points, const Value& coors, const std::vector<Value>& voxel_size,
               const std::vector<Value>& range, bool cluster_center, bool voxel_center,
               bool distance) {
  return pillar_features(points, coors, voxel_size, range,
                         {cluster_center, voxel_center, distance});
}

Letterboxed fit(const List& images, const Shape& new_shape, const std::vector<Value>& color,
                bool trim, bool scale_fill, bool scaleup, const Value& stride) {
  return letterbox(images, new_shape, {color, trim, scale_fill, scaleup, stride});
}

Shape shape(const Value& x) { return x.shape(); }
Value length(const List& list) { return list.length(); }
Value item_size(const List& list, const Value& item, int64_t dim) { return list.size(item, dim); }

std::unordered_map<std::string_view, Op> make_ops() {
  std::unordered_map<std::string_view, Op> ops;
  const auto add_op = [&](std::string_view name, auto* function) { ops[name] = adapt(function); };
  // These types also pick our functions from among the C library's of the same names.
  using Unary = std::pair<const char*, Value (*)(const Value&)>;
  using Binary = std::pair<const char*, Value (*)(const Value&, const Value&)>;

  // clang-format off
#define OP(name) {#name, name}
  for (const auto& [name, function] : std::initializer_list<Unary>{
      OP(to_integer), OP(neg), OP(abs), OP(sign), OP(square), OP(relu), OP(logical_not),
      OP(bitwise_not), OP(floor), OP(ceil), OP(round), OP(trunc), OP(reciprocal), OP(sqrt),
      OP(rsqrt), OP(exp), OP(expm1), OP(log), OP(log2), OP(log1p), OP(sin), OP(cos), OP(tan),
      OP(atan), OP(tanh), OP(sigmoid), OP(erf), OP(isnan), OP(isinf), OP(isfinite)}) {
    add_op(name, function);
  }
  for (const auto& [name, function] : std::initializer_list<Binary>{
      OP(add), OP(sub), OP(mul), OP(floor_divide), OP(remainder), OP(fmod), OP(minimum),
      OP(maximum), OP(eq), OP(ne), OP(lt), OP(le), OP(gt), OP(ge), OP(logical_and), OP(logical_or),
      OP(logical_xor), OP(bitwise_and), OP(bitwise_or), OP(bitwise_xor), OP(bitwise_left_shift),
      OP(bitwise_right_shift), OP(atan2), OP(pow), OP(lane_anchor_features)}) {
    add_op(name, function);
  }
#undef OP

#define OP(name) add_op(#name, name)
  OP(to); OP(div); OP(fma); OP(clamp); OP(where); OP(masked_fill);
  OP(full); OP(full_like); OP(linspace); OP(tensor);
  OP(permute); OP(transpose); OP(flip); OP(reshape); OP(flatten); OP(unsqueeze); OP(squeeze);
  OP(expand); OP(repeat); OP(meshgrid); OP(narrow); OP(select); OP(unbind); OP(split); OP(chunk);
  OP(split_with_sizes); OP(cat); OP(stack);
  OP(sum); OP(mean); OP(any); OP(all); OP(amax); OP(amin); OP(argmax); OP(argmin); OP(max); OP(min);
  OP(softmax); OP(log_softmax); OP(cumsum);
  OP(scatter); OP(scatter_reduce); OP(index_add); OP(index_put);
  OP(sort); OP(argsort); OP(topk); OP(unique); OP(nonzero); OP(masked_select);
  OP(gather); OP(index_select); OP(take_along_dim); OP(index); OP(pad); OP(grid_sample);
  OP(box_iou); OP(generalized_box_iou); OP(distance_box_iou); OP(complete_box_iou);
  OP(generalized_box_iou_loss); OP(distance_box_iou_loss); OP(complete_box_iou_loss);
  OP(roi_align_rotated); OP(box_iou_rotated); OP(nms_rotated); OP(batched_nms_rotated);
  OP(roi_align); OP(multiscale_roi_align);
  OP(decode_boxes); OP(clip_boxes_to_image); OP(boxes_to_rois); OP(paste_masks);
  OP(nms); OP(batched_nms); OP(detect_nms); OP(lane_nms);
  OP(dynamic_voxelize); OP(voxelize); OP(dynamic_scatter); OP(voxel_to_point); OP(pillar_scatter);
  OP(roi_pool); OP(ps_roi_align); OP(deformable_attention);
  OP(compute); OP(reduce); OP(fold); OP(suppress); OP(batched_suppress);
  OP(grad); OP(detach); OP(with_gradient);
  OP(shape); OP(length); OP(item_size);
#undef OP
  // clang-format on
  add_op("arange", arange_from);
  add_op("interpolate", resize);
  add_op("load", load_from);
  add_op("generate_proposals", generate);
  add_op("filter_proposals", filter);
  add_op("postprocess_detections", postprocess);
  add_op("pillar_features", decorate);
  add_op("letterbox", fit);
  return ops;
}

}  // namespace

nb::object apply_op(const std::string& name, const nb::list& arguments) {
  static const auto ops = make_ops();
  return ops.at(name)(Reader(name), arguments);
}

}  // namespace detfuse::python
