#include "base/buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>

namespace feedline {
namespace {

using Header = Buffer::Header;

constexpr int kSmallestPooledLog = 15;
constexpr int kLargestPooledLog = 26;
constexpr int kStepsLog = 3;  // eight sizes to a doubling, so under an eighth is wasted
constexpr int kClasses = (kLargestPooledLog - kSmallestPooledLog) << kStepsLog;
// Limits on idle buffers. They may fill the gap between the memory in use and its peak, so that the
// next epoch finds its shuffle buffer ready, but may raise that peak only a little.
constexpr size_t kMaxIdleBytes = size_t{256} << 20;
constexpr size_t kBytesOverPeak = size_t{16} << 20;
constexpr size_t kMostRecycled = 16;

bool is_pooled([[maybe_unused]] size_t size) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  return false;  // exact, fresh allocations let the sanitizers see every overrun
#else
  return size > size_t{1} << kSmallestPooledLog && size <= size_t{1} << kLargestPooledLog;
#endif
}

struct SizeClass {
  int index;
  size_t capacity;
};

SizeClass class_of(size_t size) {
  const int log = 63 - __builtin_clzll(size - 1), shift = log - kStepsLog;
  const size_t steps = (size - 1) >> shift;
  const int step = static_cast<int>(steps) - (1 << kStepsLog);
  return {((log - kSmallestPooledLog) << kStepsLog) + step, (steps + 1) << shift};
}

Header* allocate(size_t capacity) {
  const size_t slack = capacity > size_t{1} << kSmallestPooledLog ? kCacheLine : 0;
  if (capacity > SIZE_MAX / 2) throw std::bad_alloc();
  auto* memory = static_cast<uint8_t*>(std::malloc(slack + sizeof(Header) + capacity));
  if (!memory) throw std::bad_alloc();
  const uintptr_t data = reinterpret_cast<uintptr_t>(memory) + sizeof(Header);
  const uint16_t padding = slack ? -data % kCacheLine : 0;
  return new (memory + padding) Header{{1}, padding, false, capacity};
}

void deallocate(Header* header) { std::free(reinterpret_cast<uint8_t*>(header) - header->padding); }

// Huge pages make the first touch of a large buffer several times cheaper.
void ask_for_huge_pages([[maybe_unused]] const Buffer& buffer) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20;
  const size_t skipped = -reinterpret_cast<uintptr_t>(buffer.data()) % kHugePage;
  madvise(buffer.data() + skipped, (buffer.capacity() - skipped) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
#endif
}

// The pool of idle buffers, with a stack for each size. A buffer holds the link to the next in its
// own data.
class Pool {
 public:
  // The one pool. It is never destroyed, since arrays may outlive the library's static objects.
  static Pool& instance() {
    static Pool* const pool = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new Pool;
    }();
    return *pool;
  }

  Header* take(SizeClass size_class) {
    const std::lock_guard<std::mutex> lock(mutex_);
    Header* header = pop(size_class.index);
    if (header) {
      header->references.store(1, std::memory_order_relaxed);
    } else {
      const size_t used = used_bytes_ + size_class.capacity;
      evict_down_to(std::max(peak_bytes_, used) - used + kBytesOverPeak);
      header = allocate(size_class.capacity);
    }
    used_bytes_ += size_class.capacity;
    peak_bytes_ = std::max(peak_bytes_, used_bytes_);
    return header;
  }

  void give(Header* header) {
    const std::lock_guard<std::mutex> lock(mutex_);
    Header*& top = idle_[class_of(header->capacity).index];
    link(header) = std::exchange(top, header);
    idle_bytes_ += header->capacity;
    used_bytes_ -= header->capacity;
    evict_down_to(kMaxIdleBytes);
  }

 private:
  // Frees idle buffers of each size in rotation, so that sizes no longer in use cannot fill the
  // pool.
  void evict_down_to(size_t limit) {
    while (idle_bytes_ > limit) {
      next_evicted_ = (next_evicted_ + 1) % kClasses;
      if (Header* evicted = pop(next_evicted_)) deallocate(evicted);
    }
  }

  static Header*& link(Header* header) { return *reinterpret_cast<Header**>(header + 1); }

  Header* pop(int size_class) {
    Header* header = idle_[size_class];
    if (!header) return nullptr;
    idle_[size_class] = link(header);
    idle_bytes_ -= header->capacity;
    return header;
  }

  std::mutex mutex_;
  Header* idle_[kClasses] = {};
  size_t idle_bytes_ = 0, used_bytes_ = 0, peak_bytes_ = 0;
  int next_evicted_ = 0;
};

}  // namespace

Buffer::Buffer(size_t size)
    : header_(is_pooled(size) ? Pool::instance().take(class_of(size)) : allocate(size)) {}

void Buffer::grow(View kept, size_t size) {
  const bool in_place = unique() && header_->is_growing && kept.data == data();
  void* memory =
      std::realloc(in_place ? static_cast<void*>(header_) : nullptr, sizeof(Header) + size);
  if (!memory) throw std::bad_alloc();
  Buffer grown = adopt(new (memory) Header{{1}, 0, true, size});
  if (in_place) {
    release();
  } else {
    copy_bytes(grown.data(), kept.data, kept.size);
  }
  *this = std::move(grown);
}

Buffer Recycler::take(size_t size) {
  if (size <= size_t{1} << kLargestPooledLog) return Buffer(size);
  const auto is_idle = [](const Buffer& buffer) { return buffer.unique(); };
  Buffer found;
  if (const auto idle = std::find_if(given_.begin(), given_.end(), is_idle); idle != given_.end()) {
    if (idle->capacity() >= size && idle->capacity() / 2 < size) found = std::move(*idle);
    given_.erase(idle);
  }
  if (!found.header()) {
    found = Buffer(size);
    ask_for_huge_pages(found);
  }
  if (given_.size() == kMostRecycled) given_.erase(given_.begin());
  return given_.emplace_back(std::move(found));
}

void Buffer::recycle(Header* header) {
  if (!header->is_growing && is_pooled(header->capacity)) {
    Pool::instance().give(header);
  } else {
    deallocate(header);
  }
}

}  // namespace feedline
