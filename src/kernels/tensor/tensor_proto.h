// TensorProto: a dtype, a shape, and the values either raw or listed in a field of their type.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"

namespace feedline {

// These codes are values of TensorFlow's DataType.
constexpr uint32_t kStringType = 7, kBoolType = 10, kVariantType = 21;
constexpr size_t kMostAxes = 64;  // NumPy's

struct TensorType {
  uint32_t code = 0;  // of the plain integer, for a quantized type; 0 if it is unknown
  uint8_t size = 0;   // of one value; 0 for strings and variants
  uint8_t field = 0;  // that lists the values
};

TensorType tensor_type(uint64_t code);

// Appends the sizes in a Shape. False if it is malformed.
bool read_shape(View shape, std::vector<int64_t>& sizes, bool& is_known);

// A TensorProto that has been checked. Its sizes lie in a vector that many tensors share.
struct ParsedTensor {
  TensorType type;
  size_t first_axis = 0, rank = 0, count = 0;
  View message;
  View content;        // empty if the values are listed
  size_t implied = 0;  // how many values at the end the list leaves out
};

// Checks a TensorProto, and returns what is wrong with it, or an empty string. With `may_repeat`, a
// list's last value stands for the rest, so the caller must limit `tensor.implied`.
std::string parse_tensor(View message, bool may_repeat, ParsedTensor& tensor,
                         std::vector<int64_t>& sizes);
// Like parse_tensor, for a message of values only, whose type and count are known from elsewhere.
std::string parse_values(View message, TensorType type, size_t count, ParsedTensor& tensor);
// These write the tensor's `tensor.count` values to `to`.
void read_numbers(const ParsedTensor& tensor, uint8_t* to);
void read_strings(const ParsedTensor& tensor, View* to);

// A sparse or ragged value, or a batch of them as tf.data leaves it: not yet joined.
struct ParsedVariant {
  std::vector<int64_t> shape;
  std::vector<View> items, tensors;
};

// Finds the tensors in a variant's message. Returns what is wrong with it, or an empty string.
std::string unwrap_variant(View message, ParsedVariant& variant);

// A tensor to write.
struct TensorView {
  uint32_t code;
  const int64_t* shape;
  size_t rank;
  View numbers;
  const View* strings = nullptr;
  size_t string_count = 0;
};

// How a leaf's tensors make one message.
enum class Wrapping {
  kNone,    // one tensor
  kSparse,  // indices, values and dense shape
  kRagged,  // row splits, the outermost first, and values
};

size_t leaf_size(Wrapping wrapping, const TensorView* tensors, size_t count);
// Writes a leaf's tensors as one message, and returns the end of what it wrote.
uint8_t* write_leaf(Wrapping wrapping, const TensorView* tensors, size_t count, uint8_t* to);

}  // namespace feedline
