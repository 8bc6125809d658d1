#include "python/sources.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

namespace feedline::python {
namespace {

// Fills `to` from call(bytes wanted, bytes done), which returns a new reference to the next piece.
template <typename Call>
size_t read_pieces(uint8_t* to, size_t size, Call&& call) {
  size_t done = 0;
  while (done < size) {
    const BorrowedBytes piece(checked(call(nb::int_(size - done), done)));
    if (!piece.view().size) break;
    if (piece.view().size > size - done) throw nb::value_error("the stream returned too much");
    std::memcpy(to + done, piece.view().data, piece.view().size);
    done += piece.view().size;
  }
  return done;
}

// Its reader may run without the GIL, which it takes only to fetch a piece.
class StreamSource : public ByteSource {
 public:
  explicit StreamSource(nb::handle stream)
      : stream_(nb::borrow(stream)), read_(stream.attr("read")) {}

  size_t read(uint8_t* to, size_t size) override {
    size_t done = 0;
    while (done < size && (rest_.size || fetch(size - done))) {
      const size_t count = std::min(size - done, rest_.size);
      std::memcpy(to + done, rest_.data, count);
      rest_ = {rest_.data + count, rest_.size - count};
      done += count;
    }
    return done;
  }

  bool is_damaged() const override {
    const HoldGil held;
    return !nb::object(stream_.attr("damage")).is_none();
  }

 private:
  bool fetch(size_t wanted) {
    const HoldGil held;
    // Twice as much, so that a piece is seldom cut where the reader's buffer ends.
    const nb::int_ size(2 * wanted);
    piece_.reset();
    piece_.emplace(
        checked(or_sleep_forever([&] { return PyObject_CallOneArg(read_.ptr(), size.ptr()); })));
    rest_ = piece_->view();
    return rest_.size;
  }

  nb::object stream_, read_;
  std::optional<BorrowedBytes> piece_;
  View rest_;  // of the piece
};

class RangeSource : public SizedSource {
 public:
  RangeSource(nb::handle file, uint64_t size) : SizedSource(size), read_at_(file.attr("read_at")) {}

 private:
  size_t read_at(uint64_t offset, uint8_t* to, size_t size) override {
    return read_pieces(to, size, [&](nb::handle wanted, size_t done) {
      const nb::int_ start(offset + done);
      return or_sleep_forever([&] {
        return PyObject_CallFunctionObjArgs(read_at_.ptr(), start.ptr(), wanted.ptr(), nullptr);
      });
    });
  }

  nb::object read_at_;
};

// A whole local file, for one wait for the GIL, where Python's own calls would make four. None if
// it is large or anything is amiss, which the caller's slower way then explains.
nb::object read_small_file(nb::bytes path) {
  constexpr off_t kLargest = 16 << 20;
  if (std::strlen(path.c_str()) != path.size()) return nb::none();
  const char* name = path.c_str();
  Buffer buffer;
  ssize_t size = -1;
  {
    const ReleaseGil released;
    const struct Descriptor {
      int number;
      ~Descriptor() {
        if (number >= 0) close(number);
      }
    } file{open(name, O_RDONLY | O_NONBLOCK | O_CLOEXEC)};  // opening a pipe would block
    struct stat status;
    if (file.number >= 0 && !fstat(file.number, &status) && S_ISREG(status.st_mode) &&
        status.st_size <= kLargest) {
      // One more byte is asked for, to see that the file has not grown.
      buffer = Buffer(status.st_size + 1);
      if (read(file.number, buffer.data(), status.st_size + 1) == status.st_size) {
        size = status.st_size;
      }
    }
  }
  return size < 0 ? nb::none() : nb::object(nb::bytes(buffer.data(), size));
}

}  // namespace

void bind_sources(nb::module_& module) { module.def("read_small_file", read_small_file); }

std::unique_ptr<ByteSource> open_source(nb::handle source, std::optional<uint64_t> size) {
  if (!size) return std::make_unique<StreamSource>(source);
  if (PyLong_Check(source.ptr())) return std::make_unique<FileSource>(nb::cast<int>(source), *size);
  return std::make_unique<RangeSource>(source, *size);
}

}  // namespace feedline::python
