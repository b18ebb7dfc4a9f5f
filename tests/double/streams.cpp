#include "tests/double/streams.h"

#include <cstdio>
#include <utility>

namespace cudouble {
namespace {

uint64_t streams_made = 0;

Point tail_of(Stream& stream) {
  return {stream.shared_from_this(), stream.completed + stream.queue.size()};
}

}  // namespace

bool Point::reached() const { return !stream || stream->completed >= count; }

bool Point::is_recent() const {
  constexpr uint64_t kLag = 16;
  return !reached() && tail_of(*stream).count < count + kLag;
}

void Point::reach() const {
  while (!reached()) {
    for (const Point& earlier : stream->queue.front().after) earlier.reach();
    const Work work = std::move(stream->queue.front().work);
    stream->queue.pop_front();
    ++stream->completed;
    if (!work || stream->context.fault) continue;
    try {
      work();
    } catch (const Fault& fault) {
      std::fprintf(stderr, "cudouble: %s\n", fault.reason.c_str());
      stream->context.fault = fault;
    }
  }
}

Stream::Stream(Context& owner, Kind stream_kind)
    : context(owner), kind(stream_kind), id(++streams_made) {}

void Stream::submit(Work work, std::vector<Point> after) {
  if (capture) {
    require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "an earlier error invalidated the capture");
    capture->work.push_back(std::move(work));
    return;
  }
  if (kind == Kind::Blocking) after.push_back(tail_of(*context.legacy));
  if (kind == Kind::Legacy) {
    if (Stream* captured = context.blocking_capture()) {
      captured->capture->invalidated = true;
      throw Refusal{CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                    "the legacy stream was used while a blocking stream is being captured"};
    }
    for (const auto& other : context.streams) {
      if (other->kind == Kind::Blocking) after.push_back(tail_of(*other));
    }
  }
  polled = false;
  queue.push_back({std::move(work), std::move(after)});
}

Point Stream::end() {
  submit({});
  return tail_of(*this);
}

void Stream::forbid_capture(const char* action) {
  if (!capture) return;
  capture->invalidated = true;
  throw Refusal{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, std::string(action) + " during a capture"};
}

std::shared_ptr<Stream> Context::make_stream(Stream::Kind kind) {
  std::erase_if(
      streams, [](const auto& stream) { return stream.use_count() == 1 && stream->queue.empty(); });
  return streams.emplace_back(std::make_shared<Stream>(*this, kind));
}

// Newer streams go first, since a consumer's is usually made after its producer's.
void Context::drain() {
  for (size_t i = streams.size(); i-- > 0;) tail_of(*streams[i]).reach();
}

Stream* Context::blocking_capture() const {
  for (const auto& stream : streams) {
    if (stream->capture && stream->kind == Stream::Kind::Blocking) return stream.get();
  }
  return nullptr;
}

void Context::report_fault() const {
  if (fault) throw Refusal{fault->status};
}

}  // namespace cudouble
