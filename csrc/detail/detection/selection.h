#pragma once

#include "csrc/detail/detection/box.h"
#include "csrc/detail/positions.h"

/// The steps by which a detector selects boxes: after ranking (csrc/detail/positions.h), it applies
/// NMS to the candidates, counts those that are kept and packs them into rows. Sizes stay at their
/// capacity until the last step, so that only that one has a size which comes from data.
namespace detfuse::detail {

/// The NaN of a float type. As a score, it keeps an item out of every selection.
Expr not_a_number(Builder& b, DType type);

/// `score` for an item that is `usable`, and else NaN, so that it takes no place in a top-k.
inline Expr score_if(Builder& b, Expr usable, Expr score) {
  return select(usable, score, not_a_number(b, score->type));
}

class KeptRows;

struct Candidate {
  Box box;
  /// If not, it is not kept and removes no other. This must rule out a box that is not finite.
  Expr eligible;
  /// Only boxes with equal labels remove each other. Null if there are none.
  Expr label;
};

/// `whole`, clipped to its image. It is eligible if `likely`, finite and at least `least` each way.
Candidate clipped_candidate(const Box& whole, const Source& sizes, Expr image, Expr least,
                            Expr likely, Expr label);

/// Boxes in the order in which NMS visits them. Each field is a Map of its own, so that a candidate
/// is worked out once, and the test of a pair reads neighbouring elements.
class Candidates {
 public:
  /// With `inclusive`, sides are 1 longer than the differences of their ends.
  Candidates(Builder& b, Indices shape, llvm::function_ref<Candidate(Indices)> candidate,
             bool inclusive = false);

  /// Zero if there is no such candidate.
  Expr corner(Indices at, Expr column) const;
  /// The boxes of the rows of `kept`.
  Value boxes(Builder& b, const KeptRows& kept) const;

  Positions nms(Builder& b, Expr iou_threshold, Expr limit) const;
  /// The eligible candidates, in order.
  Positions all(Builder& b) const;

 private:
  /// Two empty boxes give NaN, which is above no threshold.
  Expr iou(Indices one, Indices other) const;

  bool inclusive_;
  std::array<Source, 4> corners_;
  Source zooms_, areas_;
  Source eligible_;
  std::optional<Source> labels_;
};

/// Rows that lie end to end, grouped by image.
struct RowGroups {
  /// From the number of rows that each image has, [B]. None is negative.
  RowGroups(Builder& b, const Source& counts);

  /// The first row of an image, or for B, the number of rows. `image` is in 0..B.
  Expr start(Expr image) const { return lookup(ends, image - 1); }
  /// The last image that starts at or before `row`. It is in 0..B - 1, unless B is 0.
  Expr image_of(Expr row) const;

  Source ends;
};

/// The groups of `rows` rows that a caller's `counts` describe. The call fails with BoundsError if
/// one is negative, or they ask for more rows than `what` has.
RowGroups checked_groups(Builder& b, const Source& counts, Expr rows, std::string_view what);

/// Where the kept positions of a batch, [B, L], go in an op's results.
class KeptRows {
 public:
  enum class Layout : uint8_t {
    Packed,  ///< [R, ...]: the images' rows end to end, so that R comes from data.
    Padded,  ///< [B, L, ...], with zeros past each image's count.
  };

  KeptRows(Builder& b, const Positions& kept, Layout layout = Layout::Packed);

  const Source& counts() const { return counts_; }
  /// A result whose rows have the shape `inner`. `field` gets the image and the position that a row
  /// came from, and the indices within the row.
  Value each(Builder& b, Indices inner, llvm::function_ref<Expr(Indices, Indices)> field) const;

 private:
  Source counts_;
  Expr batch_;
  /// If packed, the image of each row.
  std::optional<Source> images_;
  Positions positions_;
};

}  // namespace detfuse::detail
