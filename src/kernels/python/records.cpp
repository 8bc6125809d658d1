// Reading files of records, and framing TFRecords.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "base/crc32c.h"
#include "python/sources.h"
#include "python/support.h"
#include "records/fixed_reader.h"
#include "records/line_reader.h"
#include "records/read_ahead.h"
#include "records/record_gather.h"
#include "records/tfrecord.h"

namespace feedline::python {
namespace {

nb::object describe(const RecordDamage& damage) {
  return nb::make_tuple(damage.fault, damage.offset, damage.record, damage.length);
}

// Source, size, path, bytes for each read, the limit of a record, and whether keys are wanted.
using Input = std::tuple<nb::object, std::optional<uint64_t>, nb::bytes, size_t, uint64_t, bool>;

class Reader {
 public:
  template <typename Kind, typename... Format>
  static Reader of(const Input& input, Format... format) {
    const auto& [source, size, path, read_bytes, limit, keyed] = input;
    const RecordReader::Options options{read_bytes, limit, intern(path), keyed};
    Reader made;
    const bool is_file = PyLong_Check(source.ptr());
    made.needs_gil_ = size && !is_file;
    if (std::is_same_v<Kind, TFRecordReader> && is_file) {
      made.reader_.reset(made.ahead_ = new AheadReader(nb::cast<int>(source), *size, options));
    } else {
      made.reader_ = std::make_unique<Kind>(open_source(source, size), options, format...);
    }
    return made;
  }

  const RecordReader& reader() const { return *reader_; }

  bool start_at(uint64_t offset, uint64_t record) { return reader_->start_at(offset, record); }

  nb::object scan(uint64_t count, nb::handle position_array, size_t max_bytes) {
    RecordChoice choice{true, nullptr, 0};
    if (!position_array.is_none()) {
      const Indices positions(position_array);
      choice = {false, positions.data, positions.size};
    }
    RecordScan scan;
    read(count, [&] { scan = reader_->scan(count, choice, max_bytes); });
    nb::dict damaged;
    for (const RecordDamage& damage : scan.damaged)
      damaged[nb::int_(damage.index)] = describe(damage);
    return nb::make_tuple(std::move(scan.records), scan.passed, damaged, to_indices(scan.keys));
  }

  std::tuple<size_t, std::shared_ptr<ReadAhead>> read_ahead(uint64_t window) {
    const size_t added = ahead_ ? ahead_->read_ahead(window) : 0;
    return {added, added ? ahead_->ahead() : nullptr};
  }

  void stop_reading_ahead() {
    if (ahead_) ahead_->stop_reading_ahead();
  }

  nb::object find_ends(uint64_t count) {
    std::vector<int64_t> ends;
    read(count, [&] {
      while (ends.size() < count && reader_->scan(1, {false, nullptr, 0}, 1).passed) {
        ends.push_back(reader_->offset());
      }
    });
    return to_indices(ends);
  }

 private:
  // Does work that passes up to `count` records.
  template <typename Work>
  void read(uint64_t count, Work&& work) {
    do_file_work(!needs_gil_ && may_need_input(count), work);
  }

  bool may_need_input(uint64_t count) const {
    return !reader_->record() ||
           count >= reader_->at_hand() / (reader_->offset() / reader_->record() + 1);
  }

  bool needs_gil_ = false;  // as a remote file does, which is read by calling Python
  std::unique_ptr<RecordReader> reader_;
  AheadReader* ahead_ = nullptr;  // the same reader, if it is one that can read ahead
};

Reader fixed_reader(const Input& input, uint64_t record_bytes, uint64_t footer_bytes) {
  return Reader::of<FixedReader>(input, record_bytes, footer_bytes);
}

Reader line_reader(const Input& input, bool skip_blank, bool lone_cr_ends, int delimiter,
                   bool quoted) {
  return Reader::of<LineReader>(input, LineFormat{skip_blank, lone_cr_ends, delimiter, quoted});
}

std::vector<RecordPlace> places_of(nb::list paths, nb::handle file_array, nb::handle number_array,
                                   nb::handle offset_array, nb::handle size_array,
                                   nb::tuple fetched) {
  const Indices files(file_array, paths.size()), numbers(number_array), offsets(offset_array),
      sizes(size_array, INT64_MAX);
  if (numbers.size != files.size || offsets.size != files.size || sizes.size != files.size ||
      (fetched.size() && fetched.size() != files.size)) {
    throw nb::value_error("the arrays differ in length");
  }
  std::vector<RecordPlace> places(files.size);
  const std::string* path = nullptr;
  for (size_t i = 0; i < files.size; ++i) {
    if (!i || files.data[i] != files.data[i - 1]) {
      path = intern(nb::cast<nb::bytes>(paths[files.data[i]]));
      places[i].starts_file = !fetched.size();
    }
    places[i].origin = {path, static_cast<uint64_t>(numbers.data[i])};
    places[i].offset = offsets.data[i];
    places[i].size = sizes.data[i];
    if (fetched.size()) {
      const View frame = view_of_bytes(nb::cast<nb::bytes>(fetched[i]));
      places[i].fetched = frame.data;
      places[i].size = frame.size;
    }
  }
  return places;
}

nb::object gather(nb::list paths, nb::handle files, nb::handle numbers, nb::handle offsets,
                  nb::handle sizes, nb::tuple fetched, uint32_t width) {
  const auto places = places_of(paths, files, numbers, offsets, sizes, fetched);
  ByteStrings records;
  std::vector<size_t> missed;
  std::vector<uint64_t> stamps;
  {
    const ReleaseGil released;
    records = gather_records(places, width, missed, stamps);
  }
  return nb::make_tuple(std::move(records), missed, stamps);
}

nb::object gather_with_crcs(nb::list paths, nb::handle files, nb::handle numbers,
                            nb::handle offsets, nb::handle sizes, nb::handle crc_array) {
  const auto places = places_of(paths, files, numbers, offsets, sizes, nb::tuple());
  const Indices crcs(crc_array);
  if (crcs.size != places.size()) throw nb::value_error("the arrays differ in length");
  ByteStrings strings;
  std::vector<size_t> missed;
  {
    const ReleaseGil released;
    strings = gather_summed(places, crcs.data, missed);
  }
  return nb::make_tuple(std::move(strings), missed);
}

// A parser's span lies inside its record, and a copy must be searched for.
int64_t offset_in(View record, View string) {
  const std::less<const uint8_t*> is_before;
  if (!is_before(string.data, record.data) && is_before(string.data, record.data + record.size)) {
    return string.data - record.data;
  }
  const void* found =
      string.size ? memmem(record.data, record.size, string.data, string.size) : record.data;
  if (string.size && !found) throw std::invalid_argument("a string is not in its record");
  return static_cast<const uint8_t*>(found) - record.data;
}

nb::object locate_in_records(nb::handle string_list, nb::handle record_list, nb::handle row_array) {
  const std::vector<View> strings = views_of(string_list), records = views_of(record_list);
  const Indices rows(row_array, records.size());
  if (rows.size != strings.size()) throw nb::value_error("the arrays differ in length");
  std::vector<int64_t> offsets, sizes, crcs;
  size_t total = 0;
  for (const View& string : strings) total += string.size;
  {
    const ReleaseGil released(total >= 8 * kBytesWorthReleasing);
    for (size_t i = 0; i < strings.size(); ++i) {
      offsets.push_back(offset_in(records[rows.data[i]], strings[i]));
      sizes.push_back(strings[i].size);
      crcs.push_back(crc32c(strings[i].data, strings[i].size));
    }
  }
  return nb::make_tuple(to_indices(offsets), to_indices(sizes), to_indices(crcs));
}

ByteStrings read_ranges(int descriptor, nb::handle offset_array, nb::handle size_array,
                        nb::bytes path, nb::handle number_array) {
  const Indices offsets(offset_array, INT64_MAX), sizes(size_array, INT64_MAX),
      numbers(number_array);
  if (sizes.size != offsets.size || numbers.size != offsets.size) {
    throw nb::value_error("the arrays differ in length");
  }
  std::vector<RecordPlace> places(offsets.size);
  const std::string* file = intern(path);
  for (size_t i = 0; i < places.size(); ++i) {
    places[i] = {Origin(file, numbers.data[i]), uint64_t(offsets.data[i]), uint64_t(sizes.data[i])};
  }
  ByteStrings ranges;
  do_file_work(true, [&] { ranges = gather_ranges(descriptor, places); });
  return ranges;
}

nb::object frame(nb::handle payload_object) {
  const BorrowedBytes borrowed(payload_object);
  const View payload = borrowed.view();
  nb::object record = checked(PyBytes_FromStringAndSize(nullptr, payload.size + kRecordFrameBytes));
  const ReleaseGil released(payload.size >= kBytesWorthReleasing);
  frame_record(payload, reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(record.ptr())));
  return record;
}

}  // namespace

void bind_records(nb::module_& module) {
  using namespace nb::literals;
  module.def("frame_record", frame);
  module.def("gather_records", gather);
  module.def("gather_summed", gather_with_crcs);
  module.def("locate_in_records", locate_in_records);
  module.def("read_ranges", read_ranges);
  module.def("starts_with_record", [](nb::bytes head) {
    return head.size() >= kRecordHeaderBytes && is_record_header(view_of_bytes(head).data);
  });
  nb::enum_<RecordFault>(module, "RecordFault")
      .value("PAYLOAD_CHECKSUM", RecordFault::kPayloadChecksum)
      .value("OVER_LIMIT", RecordFault::kOverLimit)
      .value("LENGTH_CHECKSUM", RecordFault::kLengthChecksum)
      .value("CUT_HEADER", RecordFault::kCutHeader)
      .value("CUT_RECORD", RecordFault::kCutRecord)
      .value("OPEN_QUOTE", RecordFault::kOpenQuote);
  nb::class_<ReadAhead>(module, "ReadAhead").def("work", [](ReadAhead& self) {
    const ReleaseGil released;
    self.work();
  });
  nb::class_<Reader>(module, "RecordReader")
      .def_static("of_tfrecords", Reader::of<TFRecordReader>)
      .def_static("of_fixed_records", fixed_reader)
      .def_static("of_lines", line_reader)
      .def("start_at", &Reader::start_at)
      .def("scan", &Reader::scan, "count"_a, "positions"_a.none(), "max_bytes"_a)
      .def("read_ahead", &Reader::read_ahead)
      .def("stop_reading_ahead", &Reader::stop_reading_ahead)
      .def("find_ends", &Reader::find_ends)
      .def_prop_ro("offset", [](const Reader& self) { return self.reader().offset(); })
      .def_prop_ro("record", [](const Reader& self) { return self.reader().record(); })
      .def_prop_ro("fatal_damage", [](const Reader& self) {
        const auto& damage = self.reader().fatal_damage();
        return damage ? describe(*damage) : nb::none();
      });
}

}  // namespace feedline::python
