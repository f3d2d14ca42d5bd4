#include "runtime/graph_timer.h"

#include "runtime/cuda_scopes.h"

namespace tilery {
namespace {

Owned<CUgraph> capture(const std::function<void(Stream)>& enqueue, CUstream stream) {
  CUgraph graph = nullptr;
  cuda().begin_capture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  try {
    enqueue(stream);
  } catch (...) {
    // An open capture would go on restricting this thread.
    if (cuda().end_capture.unchecked(stream, &graph) == CUDA_SUCCESS) cuda().destroy_graph.unchecked(graph);
    throw;
  }
  cuda().end_capture(stream, &graph);
  return {graph, cuda().destroy_graph.unchecked};
}

Owned<CUgraphExec> instantiate(CUgraph graph) {
  CUgraphExec executable = nullptr;
  cuda().instantiate_graph(&executable, graph, 0);
  return {executable, cuda().destroy_executable.unchecked};
}

}  // namespace

std::vector<double> time_graph_us(const std::function<void(Stream)>& enqueue, int replays) {
  cuda().synchronize_stream(nullptr);  // The inputs may still be in the making there.
  const auto stream = create_stream();
  const auto graph = capture(enqueue, stream.get());
  const auto executable = instantiate(graph.get());
  cuda().upload_graph(executable.get(), stream.get());

  std::vector<Owned<CUevent>> marks;
  marks.push_back(create_event());
  for (int replay = 0; replay < replays; ++replay) marks.push_back(create_event());

  // Everything is queued before any wait, so that the host's launch time hides behind the replay before.
  cuda().record_event(marks.front().get(), stream.get());
  for (int replay = 0; replay < replays; ++replay) {
    cuda().launch_graph(executable.get(), stream.get());
    cuda().record_event(marks[replay + 1].get(), stream.get());
  }
  cuda().synchronize_stream(stream.get());

  std::vector<double> times_us;
  for (int replay = 0; replay < replays; ++replay) {
    float time_ms = 0;
    cuda().elapsed_ms(&time_ms, marks[replay].get(), marks[replay + 1].get());
    times_us.push_back(1000.0 * time_ms);
  }
  return times_us;
}

}  // namespace tilery
