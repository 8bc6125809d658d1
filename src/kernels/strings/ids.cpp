#include "strings/ids.h"

#include <algorithm>

namespace feedline {
namespace {

// The tasks are often features of the same records. They take turns of this many strings, so that a
// record comes into the cache once for all of them.
constexpr size_t kTurn = 128;

void write_turn(const IdTask& task, size_t start) {
  const ByteString* const strings = task.strings->begin();
  const size_t count = task.strings->size(), stop = std::min(start + kTurn, count);
  const Buckets buckets = task.buckets;
  const WordTable* const table = task.table;
  int64_t* const ids = task.ids;
  for (size_t i = start; i < stop; ++i) {
    if (i + kTurn < count) prefetch<kSecondLevel>(strings[i + kTurn].bytes.data, 1);
    const uint64_t hash = fingerprint(strings[i].bytes);
    if (table) table->prefetch_slot(hash);
    ids[i] = table || !buckets ? hash : buckets.of(hash);
  }
  for (size_t i = start; table && i < stop; ++i) {
    const uint64_t hash = ids[i];
    ids[i] = table->find(strings[i].bytes, hash);
    if (ids[i] != WordTable::kAbsent) continue;
    ids[i] = buckets ? table->size() + buckets.of(hash) : task.otherwise;
  }
}

}  // namespace

void write_ids(const std::vector<IdTask>& tasks) {
  size_t longest = 0;
  for (const IdTask& task : tasks) longest = std::max(longest, task.strings->size());
  for (size_t start = 0; start < longest; start += kTurn) {
    for (const IdTask& task : tasks) write_turn(task, start);
  }
}

}  // namespace feedline
