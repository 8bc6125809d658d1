// Reading and framing TFRecords.
#include <nanobind/stl/vector.h>

#include <system_error>
#include <unordered_set>

#include "../crc32c.h"
#include "../record_gather.h"
#include "../tfrecord.h"
#include "support.h"

namespace feedline::python {
namespace {

// Calls stream.read(size), which returns up to that many bytes, and none at the end. Needs the GIL.
class StreamSource : public ByteSource {
 public:
  explicit StreamSource(nb::handle stream) : read_(stream.attr("read")) {}

  size_t read(uint8_t* to, size_t size) override {
    size_t done = 0;
    while (done < size) {
      const nb::int_ wanted(size - done);
      const BorrowedBytes piece(checked(
          or_sleep_forever([&] { return PyObject_CallOneArg(read_.ptr(), wanted.ptr()); })));
      if (!piece.view().size) break;
      if (piece.view().size > size - done) throw nb::value_error("the stream returned too much");
      std::memcpy(to + done, piece.view().data, piece.view().size);
      done += piece.view().size;
    }
    return done;
  }

 private:
  nb::object read_;
};

// One copy of each path is kept for good, so that records can name theirs without counting uses.
const std::string* intern(const nb::bytes& path) {
  static auto* const paths = new std::unordered_set<std::string>;
  return &*paths->emplace(path.c_str(), path.size()).first;
}

nb::object describe(const RecordDamage& damage) {
  return nb::make_tuple(damage.fault, damage.offset, damage.record, damage.length);
}

class Reader {
 public:
  Reader(nb::handle source, uint64_t size, nb::bytes path, size_t read_bytes, uint64_t limit)
      : is_file_(PyLong_Check(source.ptr())),
        reader_(open(source, size), {read_bytes, limit, intern(path)}) {}

  const RecordReader& reader() const { return reader_; }

  bool start_at(uint64_t offset, uint64_t record) { return reader_.start_at(offset, record); }

  nb::object scan(uint64_t count, nb::handle position_array, size_t max_bytes) {
    RecordChoice choice{true, nullptr, 0};
    if (!position_array.is_none()) {
      const Indices positions(position_array);
      choice = {false, positions.data, positions.size};
    }
    RecordScan scan;
    read(count, [&] { scan = reader_.scan(count, choice, max_bytes); });
    nb::dict damaged;
    for (const RecordDamage& damage : scan.damaged)
      damaged[nb::int_(damage.index)] = describe(damage);
    return nb::make_tuple(std::move(scan.records), scan.passed, damaged);
  }

  nb::object find_ends(uint64_t count) {
    std::vector<int64_t> ends;
    read(count, [&] {
      while (ends.size() < count && reader_.scan(1, {false, nullptr, 0}, 1).passed) {
        ends.push_back(reader_.offset());
      }
    });
    nb::object array = new_indices(ends.size());
    std::copy(ends.begin(), ends.end(), data_of<int64_t>(array));
    return array;
  }

 private:
  // Does work that passes up to `count` records.
  template <typename Work>
  void read(uint64_t count, Work&& work) {
    try {
      const ReleaseGil released(is_file_ && may_need_input(count));
      work();
    } catch (const std::system_error& error) {
      errno = error.code().value();
      checked(PyErr_SetFromErrno(PyExc_OSError));
    }
  }

  std::unique_ptr<ByteSource> open(nb::handle source, uint64_t size) const {
    if (is_file_) return std::make_unique<FileSource>(nb::cast<int>(source), size);
    return std::make_unique<StreamSource>(source);
  }

  bool may_need_input(uint64_t count) const {
    return !reader_.record() ||
           count >= reader_.buffered() / (reader_.offset() / reader_.record() + 1);
  }

  bool is_file_;
  RecordReader reader_;
};

nb::object gather(nb::list paths, nb::handle file_array, nb::handle number_array,
                  nb::handle offset_array, nb::handle size_array) {
  const Indices files(file_array, paths.size()), numbers(number_array), offsets(offset_array),
      sizes(size_array, INT64_MAX);
  if (numbers.size != files.size || offsets.size != files.size || sizes.size != files.size) {
    throw nb::value_error("the arrays differ in length");
  }
  std::vector<RecordPlace> places(files.size);
  const std::string* path = nullptr;
  for (size_t i = 0; i < files.size; ++i) {
    if (!i || files.data[i] != files.data[i - 1]) {
      path = intern(nb::cast<nb::bytes>(paths[files.data[i]]));
    }
    places[i].origin = {path, static_cast<uint64_t>(numbers.data[i])};
    places[i].offset = offsets.data[i];
    places[i].size = sizes.data[i];
  }
  ByteStrings records;
  std::vector<size_t> missed;
  {
    const ReleaseGil released;
    records = gather_records(places, missed);
  }
  return nb::make_tuple(std::move(records), missed);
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
  module.def("crc32c", [](nb::handle data) {
    const BorrowedBytes borrowed(data);
    return crc32c(borrowed.view().data, borrowed.view().size);
  });
  module.def("frame_record", frame);
  module.def("gather_records", gather);
  module.def("starts_with_record", [](nb::bytes head) {
    return head.size() >= kRecordHeaderBytes && is_record_header(view_of_bytes(head).data);
  });
  nb::enum_<RecordFault>(module, "RecordFault")
      .value("PAYLOAD_CHECKSUM", RecordFault::kPayloadChecksum)
      .value("OVER_LIMIT", RecordFault::kOverLimit)
      .value("LENGTH_CHECKSUM", RecordFault::kLengthChecksum)
      .value("CUT_HEADER", RecordFault::kCutHeader)
      .value("CUT_RECORD", RecordFault::kCutRecord);
  nb::class_<Reader>(module, "RecordReader")
      .def(nb::init<nb::handle, uint64_t, nb::bytes, size_t, uint64_t>())
      .def("start_at", &Reader::start_at)
      .def("scan", &Reader::scan, "count"_a, "positions"_a.none(), "max_bytes"_a)
      .def("find_ends", &Reader::find_ends)
      .def_prop_ro("offset", [](const Reader& self) { return self.reader().offset(); })
      .def_prop_ro("record", [](const Reader& self) { return self.reader().record(); })
      .def_prop_ro("fatal_damage", [](const Reader& self) {
        const auto& damage = self.reader().fatal_damage();
        return damage ? describe(*damage) : nb::none();
      });
}

}  // namespace feedline::python
