#include "records/line_reader.h"

#include <algorithm>

namespace feedline {
namespace {

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr uint64_t kPiece = 1;  // so that small inputs have long lines
#else
constexpr uint64_t kPiece = 1 << 20;
#endif

}  // namespace

FEEDLINE_INLINE const uint8_t* LineReader::Finder::next(const uint8_t* from, const uint8_t* end) {
  if (!found || found < from) {
    const void* at = from < end ? std::memchr(from, byte, end - from) : nullptr;
    found = at ? static_cast<const uint8_t*>(at) : end;
  }
  return found;
}

// Moves `from`, which follows an opening quote, past the closing one. False if there is none yet.
bool LineReader::pass_quoted(const uint8_t*& from, Line& line) {
  const uint8_t* const start = from;
  for (;; ++from) {
    const uint8_t* quote = quotes_.next(from, end_);
    if (quote == end_) return false;
    from = quote + 1;
    if (from == end_ || *from != '"') break;
  }
  if (feeds_.next(start, end_) < from || returns_.next(start, end_) < from) {
    for (const uint8_t* at = start; at + 1 < from; ++at) {
      line.inner_lines += *at == '\n' || (*at == '\r' && at[1] != '\n');
    }
  }
  return true;
}

// Looks in the buffered bytes only. An unended line is all of them.
FEEDLINE_INLINE LineReader::Search LineReader::find_line(Line& line) {
  line = {buffered(), buffered(), 0};
  const uint8_t *from = at_, *stop;
  for (;;) {
    stop = feeds_.next(from, end_);
    if (format_.lone_cr_ends) stop = std::min(stop, returns_.next(from, end_));
    const uint8_t* quote = format_.quoted ? quotes_.next(from, end_) : end_;
    if (quote >= stop) break;
    from = quote + 1;
    const bool opens = quote == at_ || quote[-1] == format_.delimiter;
    if (opens && !pass_quoted(from, line)) return Search::kInQuotes;
  }
  line.length = stop - at_;
  if (stop > at_ && stop[-1] == '\r') --line.length;
  // What follows a CR decides whether it ends the line alone.
  if (stop == end_ || (*stop == '\r' && stop + 1 == end_)) return Search::kUnended;
  line.size = stop - at_ + (*stop == '\r' && stop[1] == '\n' ? 2 : 1);
  return Search::kFound;
}

// Doubles the buffered part of a line, but not far past the limit. False if the source has ended.
bool LineReader::read_more(uint64_t dropped) {
  feeds_.found = returns_.found = quotes_.found = nullptr;
  const uint64_t limit = options_.max_record_bytes, kept = buffered();
  // A line that is over the limit is passed in large pieces too, whatever the size of a read.
  const uint64_t wanted =
      dropped ? std::min(dropped, kPiece) : std::min(kept, limit - std::min(limit, kept));
  const size_t ahead = std::max<uint64_t>(options_.read_bytes, wanted);
  // Recycled buffers are quicker, but each doubling holds two and leaves one idle in the pool.
  const bool is_long = kept > std::clamp(limit / 32, kPiece, 32 * kPiece);
  return is_long ? extend_long_line(ahead) : buffer(kept + 1, ahead);
}

// Reads up to `ahead` more bytes, and never holds the line twice. False if there are none.
bool LineReader::extend_long_line(size_t ahead) {
  const size_t kept = buffered();
  const size_t size = kept + std::min<uint64_t>(ahead, source_->remaining().value_or(ahead));
  if (size == kept) return false;
  chunk_.grow({at_, kept}, size);
  at_ = chunk_.data();
  end_ = at_ + kept;
  while (buffered() < size) {
    // A source in Python makes its own copy of what it is asked for.
    const size_t wanted = std::min<uint64_t>(size - buffered(), kPiece);
    const size_t got = source_->read(chunk_.data() + buffered(), wanted);
    end_ += got;
    if (got < wanted) break;
  }
  return buffered() > kept;
}

// Buffers the next line, but for `dropped` bytes at the start of one that is over the limit.
FEEDLINE_INLINE bool LineReader::next_line(Line& line, uint64_t& dropped) {
  for (dropped = 0;;) {
    const Search search = find_line(line);
    const bool too_long = dropped + line.length > options_.max_record_bytes;
    // Where such a record ends cannot be known without holding it.
    if (too_long && format_.quoted) return fail(RecordFault::kOverLimit, 0);
    if (FEEDLINE_LIKELY(search == Search::kFound)) return true;
    if (source_ended_) {
      if (!source_is_whole()) return fail(RecordFault::kCutRecord, 0);
      if (search == Search::kInQuotes) return fail(RecordFault::kOpenQuote, 0);
      ended_ = !line.size;
      return !ended_;
    }
    if (too_long) {
      dropped += buffered() - 1;
      at_ = end_ - 1;
    }
    source_ended_ = !read_more(dropped);
  }
}

bool LineReader::is_blank(size_t length) const {
  return std::all_of(at_, at_ + length, [&](uint8_t byte) {
    return (byte == ' ' || byte == '\t' || byte == '\r') && byte != format_.delimiter;
  });
}

void LineReader::fill(RecordScan& scan, uint64_t count, RecordChoice choice, size_t max_bytes) {
  const uint64_t start = offset_;
  Line line;
  uint64_t dropped;
  while (scan.passed < count && (!scan.passed || offset_ - start < max_bytes) &&
         next_line(line, dropped)) {
    const bool too_long = dropped + line.length > options_.max_record_bytes;
    if (too_long || !format_.skip_blank || !is_blank(line.length)) {
      if (choice.wants_next(scan)) {
        if (too_long) spoil(scan, RecordFault::kOverLimit, dropped + line.length);
        const View bytes = too_long ? View{} : View{at_, line.length};
        keep(scan, bytes, {options_.path, record_, true}, record_ + 1);
      }
      ++scan.passed;
    }
    at_ += line.size;
    offset_ += dropped + line.size;
    record_ += 1 + line.inner_lines;
  }
}

}  // namespace feedline
