#pragma once

#include <gtest/gtest.h>

#include <memory>

#include "recording_driver.h"
#include "tilery/gemm.h"

namespace tilery {

/// cuda:0 is a RecordingDriver, and tensors lie at made-up addresses far apart.
class OnRecordedGpu : public testing::Test {
 protected:
  static char* address(std::uintptr_t slot) { return reinterpret_cast<char*>(slot << 40); }

  TensorView tensor(const Dims& shape, DType dtype = bf16) { return {address(++slots_), dtype, shape, Device::cuda()}; }

  TensorView strided(const Dims& shape, const Dims& strides, std::int64_t offset_bytes = 0) {
    return {address(++slots_) + offset_bytes, bf16, shape, strides, Device::cuda()};
  }

  std::shared_ptr<RecordingDriver> driver = std::make_shared<RecordingDriver>();

 private:
  DriverOverride override_{Device::cuda(), driver};
  std::uintptr_t slots_ = 0;
};

}  // namespace tilery
