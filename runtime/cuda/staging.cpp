#include "runtime/cuda/staging.h"

#include "runtime/format.h"

#include <llvm/ADT/ScopeExit.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace detfuse::runtime::cuda {

void Staging::upload(void* destination, const void* source, size_t bytes, Stream stream) {
  for (size_t done = 0; done < bytes;) {
    const size_t piece = std::min(bytes - done, shelves_.back().bytes);
    Shelf& shelf = *std::ranges::lower_bound(shelves_, piece, {}, &Shelf::bytes);
    Buffer buffer = take(shelf, stream);
    const auto put_back = llvm::make_scope_exit([&] {
      const std::lock_guard lock(mutex_);
      shelf.buffers.push_back(std::move(buffer));
    });
    std::memcpy(buffer.memory, static_cast<const char*>(source) + done, piece);
    context_.check(context_.api().copy_to_device(device_pointer(destination) + done, buffer.memory,
                                                 piece, native(stream)),
                   "copying from the host");
    try {
      buffer.copied->record(stream);
    } catch (const Error&) {
      // The buffer now looks idle, so it must be.
      context_.api().stream_synchronize(native(stream));
      throw;
    }
    done += piece;
  }
}

void Staging::trim() {
  const std::lock_guard lock(mutex_);
  for (Shelf& shelf : shelves_) {
    while (!shelf.buffers.empty() && shelf.buffers.front().copied->passed()) {
      void* const memory = shelf.buffers.front().memory;
      shelf.buffers.pop_front();
      context_.check(context_.api().free_pinned(memory), "freeing pinned memory");
    }
  }
}

Staging::Buffer Staging::take(Shelf& shelf, Stream stream) {
  std::unique_lock lock(mutex_);
  const bool idle = !shelf.buffers.empty() && shelf.buffers.front().copied->passed();
  if (!idle && shelf.buffers.size() < shelf.capacity) {
    lock.unlock();
    return create(shelf.bytes, stream);
  }
  Buffer buffer = std::move(shelf.buffers.front());
  shelf.buffers.pop_front();
  lock.unlock();
  try {
    if (!idle) buffer.copied->wait();
  } catch (const Error&) {
    lock.lock();
    shelf.buffers.push_front(std::move(buffer));
    throw;
  }
  return buffer;
}

Staging::Buffer Staging::create(size_t bytes, Stream stream) const {
  Buffer buffer{.copied = std::make_unique<Event>(context_, stream)};
  const auto allocate = [&] { return context_.api().allocate_pinned(&buffer.memory, bytes, 0); };
  context_.check(context_.retrying(allocate),
                 "allocating " + format_bytes(bytes) + " of pinned memory");
  return buffer;
}

}  // namespace detfuse::runtime::cuda
