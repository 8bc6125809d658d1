#include "example/example_encoder.h"

namespace feedline {
namespace {

uint8_t* write_bytes(uint8_t* to, View bytes) {
  to = wire::write_prefix(to, kFirstField, bytes.size);
  copy_bytes(to, bytes.data, bytes.size);
  return to + bytes.size;
}

size_t entry_contents_size(const ExampleEntry& entry) {
  return wire::delimited_size(entry.key.size) + wire::delimited_size(entry.feature.size());
}

size_t features_size(const std::vector<ExampleEntry>& entries) {
  size_t size = 0;
  for (const ExampleEntry& entry : entries) size += entry_size(entry);
  return size;
}

}  // namespace

FeatureEncoder::FeatureEncoder(Kind kind, const void* values, size_t count)
    : kind_(kind), values_(values), count_(count) {
  if (kind == Kind::kBytes) {
    const auto* strings = static_cast<const View*>(values);
    for (size_t i = 0; i < count; ++i) list_size_ += wire::delimited_size(strings[i].size);
    return;
  }
  if (kind == Kind::kFloat) packed_size_ = 4 * count;
  if (kind == Kind::kInt64) {
    const auto* numbers = static_cast<const int64_t*>(values);
    for (size_t i = 0; i < count; ++i) packed_size_ += varint_size(numbers[i]);
  }
  if (count) list_size_ = wire::delimited_size(packed_size_);
}

uint8_t* FeatureEncoder::write(uint8_t* to) const {
  if (kind_ == Kind::kNone) return to;
  to = wire::write_prefix(to, list_tag(kind_), list_size_);
  if (!count_) return to;
  if (kind_ == Kind::kFloat) {
    return write_bytes(to, {static_cast<const uint8_t*>(values_), packed_size_});
  }
  if (kind_ == Kind::kBytes) {
    const auto* strings = static_cast<const View*>(values_);
    for (size_t i = 0; i < count_; ++i) to = write_bytes(to, strings[i]);
    return to;
  }
  const auto* numbers = static_cast<const int64_t*>(values_);
  to = wire::write_prefix(to, kFirstField, packed_size_);
  for (size_t i = 0; i < count_; ++i) to = write_varint(to, numbers[i]);
  return to;
}

size_t entry_size(const ExampleEntry& entry) {
  return wire::delimited_size(entry_contents_size(entry));
}

uint8_t* write_entry(const ExampleEntry& entry, uint8_t* to) {
  to = wire::write_prefix(to, kFirstField, entry_contents_size(entry));
  to = write_bytes(to, entry.key);
  return entry.feature.write(wire::write_prefix(to, kSecondField, entry.feature.size()));
}

size_t example_size(const std::vector<ExampleEntry>& entries) {
  return wire::delimited_size(features_size(entries));
}

void write_example(const std::vector<ExampleEntry>& entries, uint8_t* to) {
  to = wire::write_prefix(to, kFirstField, features_size(entries));
  for (const ExampleEntry& entry : entries) to = write_entry(entry, to);
}

}  // namespace feedline
