// A photo and boxes in, one crop for each box out: normalise, resize, pad and ROIAlign as one
// pipeline. It runs on the GPU if there is one.

#include <detfuse/detfuse.h>

#include <iostream>
#include <numeric>

namespace df = detfuse;

namespace {

df::Pipeline build_crops() {
  df::Graph graph("crops");
  const df::Value photo = graph.input("photo", df::DType::UInt8, {df::kAny, df::kAny, 3});
  const df::Value boxes = graph.input("boxes", df::DType::Float32, {df::kAny, 5});

  df::Value x = df::unsqueeze(df::permute(photo, {2, 0, 1}), 0) / 255;
  x = df::interpolate(x, {.scale_factor = {0.5}, .mode = "bilinear"});
  x = df::pad(x, {0, -x.size(3) % 32, 0, -x.size(2) % 32});
  return graph.compile({df::roi_align(x, boxes, {2, 2}, /*spatial_scale=*/0.5,
                                      /*sampling_ratio=*/-1, /*aligned=*/true)});
}

}  // namespace

int main() {
  const df::Pipeline crops = build_crops();
  const df::Device device = df::cuda_device_count() > 0 ? df::Device::cuda() : df::Device::cpu();

  // A photo that gets brighter by one level in each row.
  constexpr int64_t kHeight = 240;
  constexpr int64_t kWidth = 320;
  std::vector<uint8_t> pixels;
  for (int row = 0; row < kHeight; ++row) pixels.insert(pixels.end(), kWidth * 3, row);
  std::vector<float> corners{0, 40, 20, 120, 100, 0, 200, 160, 280, 220};
  const df::Array photo(pixels.data(), df::DType::UInt8, {kHeight, kWidth, 3});
  const df::Array boxes(corners.data(), df::DType::Float32, {2, 5});

  const std::vector<df::Argument> arguments{photo.to(device), boxes.to(device)};
  std::cout << crops.explain(arguments).to_string() << "\n";
  const df::Array result = crops(arguments)[0].to(df::Device::cpu());
  const int64_t per_box = result.numel() / result.shape()[0];
  for (int64_t box = 0; box < result.shape()[0]; ++box) {
    const float* crop = static_cast<const float*>(result.data()) + box * per_box;
    std::cout << "box " << box << " has mean level "
              << std::accumulate(crop, crop + per_box, 0.0) * 255 / static_cast<double>(per_box)
              << "\n";
  }

  // A bad image index is an ordinary exception, on either device.
  corners[5] = 1;
  try {
    crops({photo.to(device), boxes.to(device)});
  } catch (const df::BoundsError& error) {
    std::cout << "BoundsError: " << error.what() << "\n";
  }
}
