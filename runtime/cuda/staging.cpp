#include "runtime/cuda/staging.h"

#include "runtime/support/format.h"

#include <llvm/ADT/ScopeExit.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace detfuse::runtime::cuda {

void Staging::upload(void* destination, const void* source, size_t bytes, Stream stream) {
  for (size_t done = 0; done < bytes;) {
    ir::poll_interrupt();
    const size_t piece = std::min(bytes - done, shelves_.back().bytes);
    Shelf& shelf = *std::ranges::lower_bound(shelves_, piece, {}, &Shelf::bytes);
    Buffer buffer = take(shelf, stream);
    const auto put_back = llvm::make_scope_exit([&] {
      const std::lock_guard lock(mutex_);
      shelf.buffers.push_back(std::move(buffer));
    });
    std::memcpy(buffer.memory, static_cast<const char*>(source) + done, piece);
    const CUresult status = context_.api().copy_to_device(device_pointer(destination) + done,
                                                          buffer.memory, piece, native(stream));
    finish(buffer, status, "copying from the host", stream);
    done += piece;
  }
}

bool Staging::download(void* destination, const void* source, std::span<const Backend::Part> parts,
                       Stream stream) {
  const size_t end = parts.empty() ? 0 : parts.back().start + parts.back().bytes;
  if (end == 0 || end > downloads_.bytes) return false;
  Buffer buffer = take(downloads_, stream);
  const auto put_back = llvm::make_scope_exit([&] {
    const std::lock_guard lock(mutex_);
    downloads_.buffers.push_back(std::move(buffer));
  });
  finish(buffer, context_.copy_to_host(buffer.memory, source, parts, stream), "copying to the host",
         stream);
  buffer.copied->wait();
  for (const auto& [start, bytes] : parts) {
    std::memcpy(static_cast<char*>(destination) + start,
                static_cast<const char*>(buffer.memory) + start, bytes);
  }
  return true;
}

void Staging::finish(const Buffer& buffer, CUresult status, const char* action,
                     Stream stream) const {
  try {
    context_.check(status, action);
    buffer.copied->record(stream);
  } catch (const Error&) {
    // The buffer now looks idle, so it must be.
    context_.api().stream_synchronize(native(stream));
    throw;
  }
}

void Staging::trim() {
  const std::lock_guard lock(mutex_);
  for (Shelf& shelf : shelves_) trim(shelf);
  trim(downloads_);
}

void Staging::trim(Shelf& shelf) {
  while (!shelf.buffers.empty() && shelf.buffers.front().copied->passed()) {
    void* const memory = shelf.buffers.front().memory;
    shelf.buffers.pop_front();
    context_.check(context_.api().free_pinned(memory), "freeing pinned memory");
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
  } catch (...) {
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
