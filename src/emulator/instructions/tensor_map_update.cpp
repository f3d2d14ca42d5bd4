// tensormap.replace, on a map in global memory, and its fences.
#include <cstring>

#include "emulator/step.h"
#include "emulator/tensor_map.h"

namespace tilery::emulator {
namespace {

enum Field : unsigned char { base, size, stride };

void decode_replace(Decoder& d) {
  for (const std::string_view modifier : {"tile", "global", "b1024"}) d.require(modifier);
  const int field = d.require_any({"global_address", "global_dim", "global_stride"});
  d.require(field == size ? "b32" : "b64");
  const Address address = d.address(Space::global);
  const std::int64_t axis = field == base ? 0 : d.immediate(0, TensorMapSpec::max_rank - (field == stride ? 2 : 1));
  const Slot value = d.source(field == size ? b32 : b64);
  d.emit([=](Step& step) {
    step.for_each_lane([&](unsigned lane) {
      const Pointer pointer = step.pointer(address, lane);
      check_alignment(step.origin, pointer, alignof(TensorMap));
      std::byte* const bytes = access_global(reader(step.origin).writing(), pointer.address, sizeof(TensorMap));
      TensorMap map;
      std::memcpy(&map, bytes, sizeof map);
      std::optional<TensorMapSpec> spec = decode_tensor_map(map);
      if (!spec) step.fail(Fault::illegal, "its operand does not point to a tensor map.");
      const std::uint64_t number = step[value][lane];
      if (field == base) spec->base = reinterpret_cast<void*>(number);
      if (field == size) spec->sizes[axis] = static_cast<std::uint32_t>(number);
      if (field == stride) spec->stride_bytes[axis] = number;
      try {
        map = encode_tensor_map(*spec);
      } catch (const InvalidArgument& error) {
        step.fail(Fault::illegal, error.what());
      }
      std::memcpy(bytes, &map, sizeof map);
    });
  });
}

/// The emulator caches no tensor maps.
void decode_fence(Decoder& d) {
  const bool acquires = d.require_any({"release", "acquire"}) == 1;
  d.require_any({"cta", "cluster", "gpu", "sys"});
  if (acquires) {
    d.address(Space::generic);
    d.immediate(sizeof(TensorMap), sizeof(TensorMap));
  }
  d.emit([](Step& /*step*/) {});
}

}  // namespace

void add_tensor_map_update(Opcodes& opcodes) {
  opcodes["tensormap.replace"] = decode_replace;
  opcodes["fence.proxy.tensormap::generic"] = decode_fence;
}

}  // namespace tilery::emulator
