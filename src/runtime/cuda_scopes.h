// Scope guards for the driver's objects and for its per-thread state.
#pragma once

#include <memory>
#include <type_traits>

#include "runtime/cuda_api.h"

namespace tilery {

/// A handle together with the driver function that destroys it.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

/// Makes a context current, unless it already is, and then puts back what was there, be it no context at all.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) {
    CUcontext current = nullptr;
    api_.current_context(&current);
    pushed_ = current != context;
    if (pushed_) api_.push_context(context);
  }
  ~ContextScope() {
    CUcontext popped = nullptr;
    if (pushed_) api_.pop_context.unchecked(&popped);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const CudaApi& api_ = cuda();
  bool pushed_ = false;
};

/// While any thread captures a graph, CUDA by default refuses calls that a replay would not repeat, and spoils the
/// capture. This allows them. Work that is put on a capturing stream is captured all the same.
class RelaxedCapture {
 public:
  RelaxedCapture() { api_.exchange_capture_mode(&other_mode_); }
  ~RelaxedCapture() { api_.exchange_capture_mode.unchecked(&other_mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  const CudaApi& api_ = cuda();
  CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace tilery
