#include "emulator/arguments.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "core/text.h"
#include "emulator/tensor_map.h"

namespace tilery::emulator {
namespace {

/// Fills one parameter.
class Packer {
 public:
  Packer(PackedArguments& packed, const Parameter& parameter, std::size_t index)
      : packed_(packed), parameter_(parameter), index_(index) {}

  void operator()(std::int64_t value) {
    const unsigned bits = 8 * parameter_.bytes;
    if (parameter_.is_array || parameter_.is_float) mismatch("an integer");
    if (bits < 64 && (value < -(std::int64_t{1} << (bits - 1)) || value >= std::int64_t{1} << bits))
      mismatch(concat(value));
    std::memcpy(&packed_.parameters[parameter_.offset], &value, parameter_.bytes);
  }

  void operator()(double value) {
    if (parameter_.is_array || parameter_.is_integer) mismatch("a float");
    if (parameter_.bytes == sizeof(float)) return put(static_cast<float>(value), "a float");
    put(value, "a float");
  }

  void operator()(const PtxBuffer& buffer) {
    if (parameter_.is_float) mismatch("a buffer");
    put(buffer.data.address, "a buffer");
    add_region(buffer.data, buffer.bytes);
  }

  void operator()(const PtxTensorMap& map) {
    const int rank = map.shape.size();
    if (map.strides.size() != rank || map.box.size() != rank || rank < 1 || rank > TensorMapSpec::max_rank ||
        (map.strides[-1] != 1 && map.shape[-1] != 1)) {
      refuse("launch: argument ", index_, " is a tensor map with the shape ", map.shape, ", strides ", map.strides,
             " and box ", map.box, ". All must have the same 1 to 5 axes, and the last stride must be 1.");
    }
    TensorMapSpec spec{
        .base = map.data.address, .element_bytes = map.element_bytes, .rank = rank, .swizzle_bytes = map.swizzle_bytes};
    std::uint64_t bytes = 0;
    for (int axis = 0; axis < rank; ++axis) {
      const std::uint64_t stride_bytes =
          static_cast<std::uint64_t>(axis == 0 ? 1 : map.strides[-1 - axis]) * map.element_bytes;
      spec.sizes[axis] = map.shape[-1 - axis];
      spec.box[axis] = std::clamp<std::int64_t>(map.box[-1 - axis], 0, std::numeric_limits<std::int32_t>::max());
      if (axis > 0) spec.stride_bytes[axis - 1] = stride_bytes;
      bytes += (spec.sizes[axis] - 1) * stride_bytes;
    }
    put(encode_tensor_map(spec), "a tensor map");
    add_region(map.data, bytes + map.element_bytes);
  }

  void operator()(const std::vector<std::byte>& bytes) {
    if (bytes.size() != parameter_.bytes) mismatch(concat(bytes.size(), " bytes"));
    std::ranges::copy(bytes, packed_.parameters.begin() + parameter_.offset);
  }

 private:
  [[noreturn]] void mismatch(std::string_view what) const {
    const char* const kind = parameter_.is_array     ? "an array"
                             : parameter_.is_float   ? "a float"
                             : parameter_.is_integer ? "an integer"
                                                     : "a value";
    refuse("launch: argument ", index_, " is ", what, ", which does not fit `", parameter_.name, "`, ", kind, " of ",
           parameter_.bytes, " bytes.");
  }

  template <class Value>
  void put(const Value& value, std::string_view what) {
    if (parameter_.bytes != sizeof(Value)) mismatch(what);
    std::memcpy(&packed_.parameters[parameter_.offset], static_cast<const void*>(&value), sizeof(Value));
  }

  void add_region(DataPointer data, std::size_t bytes) {
    const auto begin = reinterpret_cast<std::uintptr_t>(data.address);
    if (begin != 0) packed_.regions.push_back({.begin = begin, .end = begin + bytes, .writable = data.writable});
  }

  PackedArguments& packed_;
  const Parameter& parameter_;
  std::size_t index_;
};

}  // namespace

PackedArguments pack_arguments(const Program& program, const std::vector<PtxArgument>& arguments) {
  if (arguments.size() != program.parameters.size()) {
    refuse("launch: kernel ", program.entry().name, " takes ", program.parameters.size(), " arguments, but was given ",
           arguments.size(), ".");
  }
  PackedArguments packed{.parameters = std::vector<std::byte>(program.parameter_bytes)};
  for (std::size_t i = 0; i < arguments.size(); ++i) std::visit(Packer(packed, program.parameters[i], i), arguments[i]);
  return packed;
}

}  // namespace tilery::emulator
