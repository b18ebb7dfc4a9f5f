#pragma once

#include "csrc/detail/subscript.h"

/// Indexing by tensors, as in `x[index]`, for both the ops that read and those that write. It works
/// out which element each index names, and what happens to an index that is out of range.
/// subscript.h handles integers and slices.
namespace detfuse::detail {

/// An element of a tensor, where `mask` holds.
struct Element {
  Exprs indices;
  Expr mask;
};

/// A tensor that is not a scalar.
Source with_an_axis(Builder& b, const Value& x);

/// Requires that `index` has the rank of `x`, and is no larger but for `axis`.
void require_within(Builder& b, const Source& index, const Source& x, std::string_view what,
                    std::optional<size_t> axis);

/// `index` at `at`, in a form that does not use the axes along which it was only expanded.
Expr index_at(const Source& index, Indices at);

/// Turns indices into positions in one tensor, under one `out_of_range` rule.
class Locator {
 public:
  enum class Rule : uint8_t { Raise, Clamp, Skip };

  /// With `wraps`, negative indices count from the end.
  static Locator for_reads(Builder& b, const Source& x, std::string_view out_of_range, bool wraps);
  static Locator for_writes(Builder& b, const Source& x, std::string_view out_of_range, bool wraps);

  const Source& target() const { return x_; }
  Rule rule() const { return rule_; }

  /// Declares `index` as a tensor of indices into `axis`, and adds its check.
  void declare(const Source& index, size_t axis) const;
  /// `element`, moved along `axis` to `index`. One that was not `declared` is left to the check of
  /// the load that uses it.
  Element moved(Element element, size_t axis, Expr index, bool declared = true) const;
  Element moved(Indices indices, size_t axis, Expr index) const;

 private:
  Locator(Builder& b, Source x, size_t rule, bool wraps)
      : b_(b), x_(std::move(x)), rule_(static_cast<Rule>(rule)), wraps_(wraps) {}

  Builder& b_;
  Source x_;
  Rule rule_;
  bool wraps_;
};

/// The entries of a subscript that the host resolves.
struct Ranges {
  struct Range {
    size_t axis;
    /// The axis of the selection that runs along it.
    size_t place;
    ResolvedSlice stride;
  };
  std::vector<Range> slices;
  /// By axis of the tensor: its plain integer, or null.
  Exprs fixed;
};

/// Where a position of the tensor is within `ranges`: on a sliced axis at its number in the slice,
/// on a fixed axis at 0, and on the others where it was.
Element within(const Builder& b, const Ranges& ranges, Indices position);

/// The elements that `x[entries]` selects.
class Subscript {
 public:
  struct Entry {
    Source tensor;
    /// The axis of `x` that it indexes, or the first that a mask covers.
    size_t axis;
  };

  /// `entries` with full slices in place of the ellipsis, or at the end.
  static std::vector<Index> completed(Builder& b, const Source& x, std::vector<Index> entries);

  /// Takes `completed` entries, and adds the checks of their index tensors.
  Subscript(Builder& b, const Locator& locator, const std::vector<Index>& entries);

  /// The selection's shape. It counts the masks.
  Exprs shape() const;
  Element operator()(Indices at) const;

  /// With no index tensor and at most one mask, each element can tell where it is in the selection.
  bool is_invertible() const { return tensors_.empty() && masks_.size() <= 1; }
  /// That place, if it is selected. Unless the mask is `counted`, its axis gets 0.
  Element item_of(Indices position, bool counted) const;

  const Ranges& ranges() const { return ranges_; }
  const std::vector<Entry>& tensors() const { return tensors_; }
  const std::vector<Entry>& masks() const { return masks_; }
  /// The selection's sizes, but for the block that the tensors and masks broadcast to.
  const Exprs& sizes() const { return sizes_; }
  /// Where that block goes: in place if no slice or new axis splits them, else first.
  size_t place() const { return place_; }

 private:
  void add_mask(const Source& mask, size_t axis);
  void broadcast_tensors();

  Builder& b_;
  const Locator& locator_;
  Ranges ranges_;
  std::vector<Entry> tensors_;
  std::vector<Entry> masks_;
  Exprs sizes_;
  size_t place_ = 0;
  /// Empty for a mask that has no company, so that it is counted only on demand.
  Exprs block_;
};

}  // namespace detfuse::detail
