#include "tests/cpp/support/guard_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "ir/support/error.h"

namespace detfuse::test {
namespace {

/// Wide enough for an access that is a whole row or plane too far.
constexpr size_t kGuardBytes = 1 << 22;
constexpr uint8_t kPoison = 0xFF;
constexpr uint8_t kCanary = 0xFD;

size_t round_up(size_t n, size_t multiple) { return (n + multiple - 1) / multiple * multiple; }

class Mapping {
 public:
  Mapping(size_t bytes, size_t alignment, Flush flush) {
    const size_t room = round_up(bytes, getpagesize());
    void* const all =
        mmap(nullptr, room + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED) throw OutOfMemoryError("no room between guard pages");
    pages_ = {static_cast<uint8_t*>(all) + kGuardBytes, room};
    block = pages_.subspan(flush == Flush::End ? room - round_up(bytes, alignment) : 0, bytes);
    protect(PROT_READ | PROT_WRITE);
    std::ranges::fill(pages_, kCanary);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  ~Mapping() {
    const auto intact = [](const uint8_t* begin, const uint8_t* end) {
      return std::count(begin, end, kCanary) == end - begin;
    };
    if (!intact(pages_.data(), block.data()) ||
        !intact(block.data() + block.size(), pages_.data() + pages_.size())) {
      std::fprintf(stderr, "a write fell outside a block of %zu bytes\n", block.size());
      std::abort();
    }
    munmap(pages_.data() - kGuardBytes, pages_.size() + 2 * kGuardBytes);
  }

  void protect(int access) const {
    ensure(mprotect(pages_.data(), pages_.size(), access) == 0, "cannot protect pages");
  }

  std::span<uint8_t> block;

 private:
  std::span<uint8_t> pages_;
};

}  // namespace

std::span<const uint8_t> bytes_under(const Array& array) {
  const auto* low = static_cast<const uint8_t*>(array.data());
  if (array.numel() == 0) return {low, low};
  const uint8_t* high = low + size_of(array.dtype());
  for (size_t axis = 0; axis < array.rank(); ++axis) {
    const int64_t reach = (array.shape()[axis] - 1) * array.strides()[axis];
    (reach < 0 ? low : high) += reach * size_of(array.dtype());
  }
  return {low, high};
}

Array as_aligned_on(const Array& array, Device device) {
  const std::span<const uint8_t> bytes = bytes_under(array);
  if (bytes.empty() || !device.is_cuda() || array.device().is_cuda()) return array.to(device);
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % 16;
  auto* const start = const_cast<uint8_t*>(bytes.data()) - lead;
  const Array all =
      Array(start, DType::UInt8, {static_cast<int64_t>(lead + bytes.size())}).to(device);
  return {static_cast<uint8_t*>(all.data()) + (static_cast<uint8_t*>(array.data()) - start),
          array.dtype(),
          array.shape(),
          array.strides(),
          device,
          all.owner()};
}

void for_each_array(std::vector<Argument>& arguments, const std::function<void(Array&)>& visit) {
  for (Argument& argument : arguments) {
    if (auto* array = std::get_if<Array>(&argument)) visit(*array);
    if (auto* list = std::get_if<std::vector<Array>>(&argument))
      std::ranges::for_each(*list, visit);
  }
}

std::shared_ptr<void> GuardPages::allocate(size_t bytes, Device /*device*/, Stream /*stream*/) {
  const auto mapping = std::make_shared<Mapping>(bytes, kAlignment, flush_);
  std::ranges::fill(mapping->block, kPoison);
  return {mapping, mapping->block.data()};
}

std::vector<Argument> GuardPages::copy(std::vector<Argument> arguments) const {
  for_each_array(arguments, [this](Array& array) {
    const std::span<const uint8_t> bytes = bytes_under(array);
    const auto mapping = std::make_shared<Mapping>(bytes.size(), 1, flush_);
    std::ranges::copy(bytes, mapping->block.data());
    mapping->protect(PROT_READ);
    array = {mapping->block.data() + (static_cast<const uint8_t*>(array.data()) - bytes.data()),
             array.dtype(),
             array.shape(),
             array.strides(),
             array.device(),
             mapping};
  });
  return arguments;
}

}  // namespace detfuse::test
