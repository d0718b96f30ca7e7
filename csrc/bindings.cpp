// Python bindings. Tensors arrive as addresses, checked by gaitkernels/ops/gei.
#include <pybind11/pybind11.h>

#include <stdexcept>
#include <string>

#include "gei.h"

namespace py = pybind11;
using namespace py::literals;

namespace gaitkernels {
namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("GEI kernel: ") + cudaGetErrorString(error));
}

void mean_frames(uintptr_t frames, Element element, uintptr_t ranges, uintptr_t out, int64_t images, int64_t length,
                 int64_t pixels, int full_scale, int multiprocessors, int device, uintptr_t stream) {
  // The caller has made `device` current for torch and will restore the old one. This runtime shares that context,
  // but a thread that has not used the device yet has none.
  check(cudaSetDevice(device));
  const MeanFrames job{reinterpret_cast<const void*>(frames), element, reinterpret_cast<const int64_t*>(ranges),
                       reinterpret_cast<float*>(out), images, length, pixels, full_scale};
  check(launch(job, multiprocessors, reinterpret_cast<cudaStream_t>(stream)));
}

std::string runtime_error() {
  int devices = 0;
  const cudaError_t error = cudaGetDeviceCount(&devices);
  return error == cudaSuccess ? "" : cudaGetErrorString(error);
}

}  // namespace
}  // namespace gaitkernels

PYBIND11_MODULE(_gei_cuda, module) {
  using gaitkernels::Element;
  py::enum_<Element>(module, "Element", py::module_local())
      .value("uint8", Element::uint8)
      .value("float16", Element::float16)
      .value("bfloat16", Element::bfloat16)
      .value("float32", Element::float32);
  module.def("mean_frames", &gaitkernels::mean_frames, "frames"_a, "element"_a, "ranges"_a, "out"_a, "images"_a,
             "length"_a, "pixels"_a, "full_scale"_a, "multiprocessors"_a, "device"_a, "stream"_a);
  module.def("runtime_error", &gaitkernels::runtime_error, "Why the CUDA runtime cannot start, or an empty string.");
}
