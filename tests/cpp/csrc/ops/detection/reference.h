#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ir/passes/bounds.h"
#include "tests/cpp/support/fixture.h"

/// Plain loops that say what the detection ops should give. They share nothing with the library.
namespace detfuse::test {

using Corners = std::array<float, 4>;

struct Scored {
  Corners box{};
  float score = 0;
  int64_t label = 0;
  /// Its place in the op's input.
  int64_t index = 0;
};
using Items = std::vector<Scored>;

inline Corners row_of(const std::vector<double>& values, int64_t row) {
  Corners box;
  std::transform(values.begin() + 4 * row, values.begin() + 4 * row + 4, box.begin(),
                 [](double x) { return static_cast<float>(x); });
  return box;
}

/// The best `limit` items, best first.
inline Items best(Items items, size_t limit = SIZE_MAX) {
  std::ranges::stable_sort(items, std::greater(), &Scored::score);
  items.resize(std::min(limit, items.size()));
  return items;
}

inline Items greedy_nms(const Items& items, float threshold, size_t limit = SIZE_MAX,
                        float offset = 0) {
  const auto area = [offset](const Corners& box) {
    return std::max(0.0F, box[2] - box[0] + offset) * std::max(0.0F, box[3] - box[1] + offset);
  };
  Items kept;
  for (const Scored& item : best(items)) {
    const auto removes = [&](const Scored& earlier) {
      const Corners& a = earlier.box;
      const Corners& b = item.box;
      const float both = area(
          {std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
      return earlier.label == item.label && both / (area(a) + area(b) - both) > threshold;
    };
    if (kept.size() < limit && std::ranges::none_of(kept, removes)) kept.push_back(item);
  }
  return kept;
}

inline Corners moved(const Corners& anchor, const Corners& deltas, float offset = 0) {
  Corners box;
  for (const int axis : {0, 1}) {
    const double length = anchor[axis + 2] - anchor[axis] + offset;
    const double centre = anchor[axis] + (0.5 + deltas[axis]) * length;
    const double grown = length * std::min(std::exp(double{deltas[axis + 2]}), 1000.0 / 16);
    box[axis] = static_cast<float>(centre - grown / 2);
    box[axis + 2] = static_cast<float>(centre + grown / 2 - offset);
  }
  return box;
}

inline Corners clipped(Corners box, double height, double width) {
  for (size_t i = 0; i < 4; ++i) {
    box[i] = std::clamp(box[i], 0.0F, static_cast<float>(i % 2 == 0 ? width : height));
  }
  return box;
}

inline float shorter_side(const Corners& box) { return std::min(box[2] - box[0], box[3] - box[1]); }

/// The results of a batch, end to end.
struct Expected {
  void add_image(const Items& items) {
    for (const Scored& item : items) {
      boxes.insert(boxes.end(), item.box.begin(), item.box.end());
      scores.push_back(item.score);
      labels.push_back(static_cast<double>(item.label));
    }
    counts.push_back(static_cast<double>(items.size()));
  }
  int64_t rows() const { return std::ssize(scores); }

  std::vector<double> boxes, scores, labels, counts;
};

/// Boxes with sides from a tenth to a half of `extent`, of which many overlap.
inline Array random_boxes(Sizes shape, double extent) {
  shape.push_back(4);
  std::vector<double> values = values_of(random(shape, 0, 1));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] =
        i % 4 < 2 ? (values[i] - 0.1) * extent : values[i - 2] + (0.1 + 0.4 * values[i]) * extent;
  }
  return floats(shape, values);
}

inline size_t checks_in(const Graph& graph) { return ir::open_checks(graph.program({})).size(); }

}  // namespace detfuse::test
