#pragma once

#include <cstddef>

#include "tilery/quantized.h"

namespace tilery {

struct PrepareOptions {
  Stream stream = nullptr;
};

/// The size of the storage that `prepare` needs.
std::size_t prepared_bytes(const Quantized& weight);

/// Copies all of `weight` into `storage`, in the layout that `gemm` would otherwise make at every call. K is the last
/// stored axis, unless only the other has blocks of a multiple of 16. On a GPU the work is queued on `options.stream`.
/// With a group index it first waits for that stream, to check that every block has as many columns as usual.
Prepared prepare(const Quantized& weight, const TensorView& storage, const PrepareOptions& options = {});

/// Writes the codes and all else that was prepared. `out` has the same format, shape, type of scales and optional
/// parts, with its scales in rows. Where a part of it broadcasts, that gets the values of the first matrix. For an
/// empty batch nothing is written.
void unprepare(const Prepared& weight, const Quantized& out, const PrepareOptions& options = {});

}  // namespace tilery
