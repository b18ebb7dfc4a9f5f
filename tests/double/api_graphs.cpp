// The driver's calls for stream capture and graphs.

#include <utility>

#include "tests/double/driver.h"

using namespace cudouble;

namespace {

CUstreamCaptureStatus status_of(const Stream& stream) {
  if (stream.kind == Stream::Kind::Legacy && stream.context.blocking_capture()) {
    throw Refusal{CUDA_ERROR_STREAM_CAPTURE_IMPLICIT};
  }
  if (!stream.capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

}  // namespace

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return serve([&](Driver& driver) {
    static uint64_t captures = 0;
    Stream& stream = driver.stream(handle);
    require(stream.kind != Stream::Kind::Legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
    const CUgraph graph = driver.graphs.add(std::make_shared<Graph>(Graph{stream.context}));
    stream.capture = std::make_shared<Capture>(
        Capture{mode, std::this_thread::get_id(), &stream, ++captures, graph});
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return serve([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    *graph = nullptr;
    const std::shared_ptr<Capture> capture = stream.capture;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    require(capture->origin == &stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
            "the capture began on another stream");
    for (const auto& member : stream.context.streams) {
      if (member->capture == capture) member->capture.reset();
    }
    if (capture->invalidated) {
      driver.graphs.remove(capture->graph);
      throw Refusal{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    }
    driver.graphs.at(capture->graph)->work = std::move(capture->work);
    *graph = capture->graph;
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return serve([&](Driver& driver) { *status = status_of(driver.stream(handle)); });
}

CUresult cudouble::stream_capture_info(CUstream handle, CUstreamCaptureStatus* status,
                                       cuuint64_t* id, CUgraph* graph, const CUgraphNode** nodes,
                                       size_t* count) {
  return serve([&](Driver& driver) {
    require(!nodes && !count, CUDA_ERROR_NOT_SUPPORTED, "the double's graphs have no nodes");
    const Stream& stream = driver.stream(handle);
    *status = status_of(stream);
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    if (id) *id = stream.capture->id;
    if (graph) *graph = stream.capture->graph;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return serve_surely([&](Driver&) { std::swap(*mode, this_thread().capture_mode); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return serve(
      [&](Driver& driver) { *executable = driver.executable_graphs.add(driver.graphs.at(graph)); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return serve([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    const std::shared_ptr<Graph> graph = driver.executable_graphs.at(executable);
    require(&graph->context == &stream.context, CUDA_ERROR_INVALID_HANDLE,
            "a graph of another context");
    stream.forbid_capture("launching a graph");
    // The queue's reference keeps the graph's user objects until it has run.
    stream.submit([graph] {
      for (const Work& work : graph->work) work();
    });
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return serve_surely([&](Driver& driver) { driver.graphs.remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return serve_surely([&](Driver& driver) { driver.executable_graphs.remove(executable); });
}

CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy,
                            unsigned references, unsigned flags) {
  return serve([&](Driver& driver) {
    require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CUDA_ERROR_INVALID_VALUE,
            "a user object's flag is missing");
    require(references == 1, CUDA_ERROR_NOT_SUPPORTED, "the double takes one reference at a time");
    *object = driver.user_objects.add({pointer, [destroy](void* dropped) {
                                         in_callback = true;
                                         destroy(dropped);
                                         in_callback = false;
                                       }});
  });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned) {
  return serve_surely([&](Driver& driver) { driver.user_objects.remove(object); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned, unsigned flags) {
  return serve([&](Driver& driver) {
    driver.graphs.at(graph)->user_objects.push_back(driver.user_objects.at(object));
    if (flags & CU_GRAPH_USER_OBJECT_MOVE) driver.user_objects.remove(object);
  });
}
