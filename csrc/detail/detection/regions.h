#pragma once

#include "csrc/detail/sampling.h"

/// What ROIAlign and the other ops that pool regions of feature maps share. A box (Region) is
/// divided into a grid of bins, each bin is sampled at several points, and each sample blends four
/// elements.
namespace detfuse::detail {

/// The items of `features`: float [N, C, H, W] that agree in N and C.
std::vector<Source> feature_maps(Builder& b, const List& features, std::string_view what);

/// The image that a box reads. `number` is in range if `known`.
struct Image {
  Expr number, known;
};

struct Region {
  Image image;
  Expr x1, y1, x2, y2;

  Expr finite() const;
};

/// The boxes of a call, in any of their forms. For [K, 5] it adds the check of the image index.
class BoxTable {
 public:
  /// `fields` numbers describe a box, besides its image.
  BoxTable(Builder& b, const std::variant<Value, List>& boxes, Expr images, int fields = 4);

  Expr count() const { return rows_.shape[0]; }
  DType type() const { return rows_.type(); }

  Image image(Expr row) const;
  /// Boxes get no gradient, as in every peer.
  Expr field(Expr row, int number, DType coordinates) const;
  /// A box whose fields are its corners.
  Region read(Expr row, DType coordinates) const;

 private:
  void from_tensor(Builder& b, const Value& boxes);
  void from_batch(Builder& b, const Source& boxes);
  void from_list(Builder& b, const List& list);
  Expr column(Expr row, int number) const;

  Expr images_;
  int fields_;
  Source rows_;
  /// The image of each row, unless that is its first column.
  std::optional<Source> owner_;
};

/// How a region is divided and sampled. All of it is fixed in the graph.
struct Binning {
  Binning(Builder& b, const Shape& output_size, const Value& sampling_ratio = -1,
          bool aligned = false);

  int64_t rows = 0;
  int64_t columns = 0;
  /// Samples along a bin; adaptive unless positive.
  int64_t ratio = 0;
  bool aligned;
};

/// Past this many samples along a bin, float32 cannot tell them apart, and the result is 0.
inline constexpr int64_t kMaxSamples = int64_t{1} << 24;
/// Adaptive sample i lies within 1 of the bin's start plus i. This also covers float32's rounding
/// of that position, up to kMaxSamples.
inline constexpr double kSampleSlack = 8;

/// ROIAlign's reading of a coordinate along one axis. The taps are in range unless it is empty.
struct Taps {
  Taps(Expr coordinate, Expr size);

  /// Whether it is within an element of the map. A sample that is not counts as 0.
  Expr on_map;
  Tap low, high;
};

/// The sum, in `type`, of the four elements that `at(row, column)` gives, each times its weight.
Expr blend(const Taps& y, const Taps& x, DType type, llvm::function_ref<Expr(Expr, Expr)> at);

/// One bin of one box along one axis. Coordinates are computed in torchvision's order.
class Bin {
 public:
  struct Sample {
    /// The loop over the bin's samples.
    Expr var;
    Taps taps;
  };

  struct Step {
    Expr var, position;
  };
  /// All the bins of a box.
  struct Span {
    Expr first, length;
  };

  /// `number` is the axis over the bins, and `size` is the map's.
  Bin(const Binning& binning, Expr from, Expr to, Expr scale, Expr number, Expr size);
  Bin(int64_t ratio, const Span& span, Expr number, Expr size);

  /// As a float.
  Expr samples() const { return samples_; }
  Expr readable() const { return gt(size_, 0) & le(samples_, kMaxSamples); }

  /// Opens the loop over the samples, which is empty unless `runs`. An adaptive one skips those
  /// that are well off the map, so its length is bounded by the map's.
  Sample open(Expr runs) const;
  /// The same, for a bin whose axis is not the map's: what is well outside `from`..`to` is skipped.
  Step open_between(Expr runs, Expr from, Expr to) const;

 private:
  int64_t ratio_;
  Expr size_;
  Expr start_;
  Expr length_;
  Expr samples_;
};

/// The mean, in `type`, of a bin's bilinear samples of `at(row, column)`. It is NaN for a box that
/// is not finite, and 0 unless the box is `present`. In both cases the loops are empty, so `at`
/// needs no mask.
Expr bin_mean(const Region& box, Expr present, const Bin& row, const Bin& column, DType type,
              llvm::function_ref<Expr(Expr, Expr)> at);

/// The loops over a bin's rows and columns of samples, and where a sample lies on the map.
struct Samples {
  Expr rows, columns;
  Taps y, x;
};

/// The same, for samples that `open(runs)` places. Its outer loop must be empty unless `runs`.
Expr sample_mean(Expr finite, Expr present, const Bin& row, const Bin& column, DType type,
                 llvm::function_ref<Samples(Expr)> open, llvm::function_ref<Expr(Expr, Expr)> at);

}  // namespace detfuse::detail
