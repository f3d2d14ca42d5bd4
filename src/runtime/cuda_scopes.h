// Scope guards for the driver's objects and for its per-thread state.
#pragma once

#include <memory>
#include <type_traits>

#include "runtime/cuda_api.h"

namespace tilery {

/// A handle together with the driver function that destroys it.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

/// It neither waits for the default stream nor, while it captures, bars other threads from that.
inline Owned<CUstream> create_stream() {
  CUstream stream = nullptr;
  cuda().create_stream(&stream, CU_STREAM_NON_BLOCKING);
  return {stream, cuda().destroy_stream.unchecked};
}

inline Owned<CUevent> create_event() {
  CUevent event = nullptr;
  cuda().create_event(&event, CU_EVENT_DEFAULT);
  return {event, cuda().destroy_event.unchecked};
}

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
