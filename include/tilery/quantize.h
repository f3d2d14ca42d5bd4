#pragma once

#include <optional>

#include "tilery/quantized.h"

namespace tilery {

/// How a block's greatest magnitude, amax, decides a scale that is a power of two.
enum class ScaleRule : unsigned char {
  round_up,            // The least under which no value is clipped. The default.
  floor,               // That of OCP MX 1.0: amax comes into the binade of the largest element, and may be clipped.
  compressed_tensors,  // Twice that of `floor` if the significand of amax is 1.75 or more.
};

struct QuantizeOptions {
  Stream stream = nullptr;
  std::optional<ScaleRule> scale_rule{};  // Only for ue8m0 scales that are computed.
  bool given_scales = false;              // The scales, and any zeros and global scale, are read and not written.
  bool given_global_scale = false;        // Only the global scale is.
};

struct DequantizeOptions {
  Stream stream = nullptr;
};

struct ConvertScalesOptions {
  Stream stream = nullptr;
};

/// The tensors to allocate for `quantize` or `convert_scales`, with the types that checkpoints give them.
struct QuantizedLayout {
  Dims codes_shape;
  DType codes_type;
  Dims scales_shape;
  DType scales_type;
  bool has_global_scale;
};

QuantizedLayout quantized_layout(const Dims& shape, const Format& format, ScaleLayout scale_layout = ScaleLayout::rows);

/// Writes the codes of x, and the scales that are not given. x is bf16, fp16 or fp32, or on the CPU fp64. The CPU and a
/// GPU give the same bits; on a GPU the work is queued on `options.stream`, and needs no workspace.
void quantize(const TensorView& x, const Quantized& out, const QuantizeOptions& options = {});

/// Writes the values of x in any of the same types.
void dequantize(const Quantized& x, const TensorView& out, const DequantizeOptions& options = {});

/// Copies the scales of x to those of `out`, which has the same format and shape, and either layout. Padding is written
/// as zero bytes. Nothing else is read or written, so `out` may share its other tensors with x.
void convert_scales(const Quantized& x, const Quantized& out, const ConvertScalesOptions& options = {});

}  // namespace tilery
