// The end of a one-stage detector, served from a CUDA graph: box decoding and NMS for a batch are
// prepared, captured once, and replayed for each new frame with no allocation or compilation.

#include <cuda.h>
#include <detfuse/detfuse.h>

#include <iostream>
#include <stdexcept>

namespace df = detfuse;

namespace {

constexpr int64_t kImages = 2;
constexpr int64_t kSide = 16;
constexpr int64_t kAnchors = kSide * kSide;
constexpr int64_t kClasses = 3;
constexpr int64_t kMaxDetections = 10;

df::Pipeline build_head() {
  using df::DType, df::kAny;
  df::Graph graph("head");
  const df::Value deltas = graph.input("deltas", DType::Float32, {kAny, kAny, 4});
  const df::Value logits = graph.input("logits", DType::Float32, {kAny, kAny, kAny});
  const df::Value cameras = graph.input("cameras", DType::Int64, {kAny});
  const df::Value anchors = graph.input("anchors", DType::Float32, {kAny, 4});
  const df::Value zooms = graph.input("zooms", DType::Float32, {kAny});

  // Boxes go back to the pixels of each image's camera. That index is data, so it is checked.
  const df::Value zoom = zooms(cameras)(df::Slice{}, df::NewAxis{}, df::NewAxis{});
  const df::Detections found = df::detect_nms(
      df::decode_boxes(deltas, anchors) * zoom, df::sigmoid(logits),
      /*score_threshold=*/0.25, /*iou_threshold=*/0.5, /*pre_top_k=*/100, kMaxDetections);
  return graph.compile({found.boxes, found.labels, found.counts});
}

/// Squares of 32 pixels, 8 apart.
std::vector<float> make_anchors() {
  std::vector<float> corners;
  for (int y = 0; y < 8 * kSide; y += 8) {
    for (int x = 0; x < 8 * kSide; x += 8) {
      for (const int corner : {x, y, x + 32, y + 32}) corners.push_back(static_cast<float>(corner));
    }
  }
  return corners;
}

/// What the network would write for a batch.
struct Frame {
  std::vector<float> deltas = std::vector<float>(kImages * kAnchors * 4, 0);
  std::vector<float> logits = std::vector<float>(kImages * kAnchors * kClasses, -9);
  std::vector<int64_t> cameras{0, 1};

  /// An object that two neighbouring anchors both see. The first moves its box 4 pixels right.
  Frame& with_object(int64_t image, int64_t row, int64_t column, int64_t label) {
    const int64_t anchor = image * kAnchors + row * kSide + column;
    deltas[anchor * 4] = 0.125;
    logits[anchor * kClasses + label] = 3;
    logits[(anchor + 1) * kClasses + label] = 1;
    return *this;
  }
};

void must(CUresult status) {
  if (status != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(status));
}

class Server {
 public:
  explicit Server(CUstream stream) : stream_(stream) {
    const std::vector<df::Argument> arguments{deltas_, logits_, cameras_, anchors_, zooms_};
    write(anchors_, make_anchors());
    write(zooms_, std::vector<float>{1, 2});

    const df::Prepared head = build_head().prepare(arguments, {.stream = {stream_}});
    for (const df::Prepared::Output& output : head.outputs()) {
      outputs_.push_back(buffer(output.dtype, output.shape));
    }
    workspace_ = buffer(df::DType::UInt8, {head.workspace_bytes()});

    CUgraph graph = nullptr;
    must(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    results_ = head.run(arguments, outputs_, workspace_, {stream_});
    must(cuStreamEndCapture(stream_, &graph));
    must(cuGraphInstantiateWithFlags(&replay_, graph, 0));
    must(cuGraphDestroy(graph));
  }
  ~Server() { cuGraphExecDestroy(replay_); }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  void serve(const std::string& name, const Frame& frame) const {
    write(deltas_, frame.deltas);
    write(logits_, frame.logits);
    write(cameras_, frame.cameras);
    must(cuGraphLaunch(replay_, stream_));

    std::cout << name << ":";
    try {
      results_.check();
      print_detections();
    } catch (const df::BoundsError& error) {
      std::cout << " BoundsError: " << error.what();
    }
    std::cout << "\n";
  }

 private:
  df::Array buffer(df::DType dtype, std::vector<int64_t> shape) const {
    return df::Array::empty(dtype, std::move(shape), df::Device::cuda(), {stream_});
  }
  template <typename T>
  void write(const df::Array& array, const std::vector<T>& values) const {
    must(cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(array.data()), values.data(),
                           values.size() * sizeof(T), stream_));
  }
  template <typename T>
  static std::vector<T> read(const df::Array& array) {
    const df::Array host = array.to(df::Device::cpu());
    return {static_cast<const T*>(host.data()), static_cast<const T*>(host.data()) + host.numel()};
  }

  void print_detections() const {
    const auto boxes = read<float>(results_.outputs[0]);
    const auto labels = read<int64_t>(results_.outputs[1]);
    const auto counts = read<int32_t>(results_.outputs[2]);
    for (int64_t image = 0; image < kImages; ++image) {
      std::cout << (image == 0 ? " " : ", ") << counts[image] << " in image " << image;
      for (int64_t i = 0; i < counts[image]; ++i) {
        const int64_t row = image * kMaxDetections + i;
        std::cout << " <class " << labels[row] << " at";
        for (int corner = 0; corner < 4; ++corner) std::cout << " " << boxes[4 * row + corner];
        std::cout << ">";
      }
    }
  }

  const CUstream stream_;
  // The graph holds the addresses of these, so they last as long as it does.
  const df::Array deltas_ = buffer(df::DType::Float32, {kImages, kAnchors, 4});
  const df::Array logits_ = buffer(df::DType::Float32, {kImages, kAnchors, kClasses});
  const df::Array cameras_ = buffer(df::DType::Int64, {kImages});
  const df::Array anchors_ = buffer(df::DType::Float32, {kAnchors, 4});
  const df::Array zooms_ = buffer(df::DType::Float32, {2});
  std::vector<df::Array> outputs_;
  df::Array workspace_;

  df::Padded results_;
  CUgraphExec replay_ = nullptr;
};

}  // namespace

int main() {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  must(cuInit(0));
  must(cuDevicePrimaryCtxRetain(&context, 0));
  must(cuCtxPushCurrent(context));
  must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

  const Server server(stream);
  server.serve("street",
               Frame().with_object(0, 2, 3, 1).with_object(0, 9, 9, 2).with_object(1, 5, 0, 0));
  server.serve("empty", Frame());
  server.serve("unknown camera", Frame{.cameras = {0, 7}}.with_object(1, 1, 1, 1));
  server.serve("good again", Frame().with_object(1, 1, 1, 1));
}
