#include "buffer.h"

#include <pthread.h>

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
constexpr size_t kMaxIdleBytes = size_t{64} << 20;
constexpr size_t kCacheLine = 64;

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
  const uint32_t padding = slack ? -data % kCacheLine : 0;
  return new (memory + padding) Header{{1}, padding, capacity};
}

void deallocate(Header* header) { std::free(reinterpret_cast<uint8_t*>(header) - header->padding); }

// Idle buffers, in a stack for each size. Each holds the link to the next in its own data.
class Pool {
 public:
  // Never destroyed: arrays may outlive the library's static objects.
  static Pool& instance() {
    static Pool* const pool = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new Pool;
    }();
    return *pool;
  }

  Header* take(int size_class) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return pop(size_class);
  }

  void give(Header* header) {
    const std::lock_guard<std::mutex> lock(mutex_);
    Header*& top = idle_[class_of(header->capacity).index];
    link(header) = std::exchange(top, header);
    idle_bytes_ += header->capacity;
    // Evicting in rotation keeps sizes that are no longer used from holding the pool.
    while (idle_bytes_ > kMaxIdleBytes) {
      next_evicted_ = (next_evicted_ + 1) % kClasses;
      if (Header* evicted = pop(next_evicted_)) deallocate(evicted);
    }
  }

 private:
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
  size_t idle_bytes_ = 0;
  int next_evicted_ = 0;
};

}  // namespace

Buffer::Buffer(size_t size) {
  if (is_pooled(size)) {
    const SizeClass size_class = class_of(size);
    size = size_class.capacity;
    header_ = Pool::instance().take(size_class.index);
  }
  if (header_) {
    header_->references.store(1, std::memory_order_relaxed);
  } else {
    header_ = allocate(size);
  }
}

void Buffer::recycle(Header* header) {
  if (is_pooled(header->capacity)) {
    Pool::instance().give(header);
  } else {
    deallocate(header);
  }
}

}  // namespace feedline
