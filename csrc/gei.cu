// A block is `lanes` threads across neighbouring pixels by `slices` threads across frames. Each thread sums every
// slices-th frame of one 16-byte vector, and the slices meet in shared memory in a fixed order.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "gei.h"

namespace gaitkernels {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 4;
// This many bytes fit in a 16-bit sum. For floats, summing in runs keeps long clips accurate.
constexpr int kRunFrames = 256;

template <typename T, int N>
struct alignas(sizeof(T) * N) Vector {
  T values[N];
};

template <typename T>
using Total = std::conditional_t<std::is_integral_v<T>, uint32_t, float>;

// The sum of up to kRunFrames vectors.
template <typename T, int N>
struct Run {
  using Load = Vector<T, N>;
  Total<T> sums[N] = {};

  __device__ void add(const Load& load) {
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += static_cast<Total<T>>(load.values[i]);
  }
  __device__ Total<T> operator[](int i) const { return sums[i]; }
};

// Bytes are added two to an instruction, in the halves of a word.
template <>
struct Run<uint8_t, 16> {
  using Load = Vector<uint32_t, 4>;
  uint32_t even[4] = {}, odd[4] = {};

  __device__ void add(const Load& load) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      even[i] += load.values[i] & 0x00ff00ffu;
      odd[i] += (load.values[i] >> 8) & 0x00ff00ffu;
    }
  }
  __device__ uint32_t operator[](int i) const { return ((i % 2 ? odd : even)[i / 4] >> (i % 4 / 2 * 16)) & 0xffffu; }
};

// Adds `count` vectors, `stride` apart, to `totals`.
template <typename T, int N>
__device__ void sum_frames(const typename Run<T, N>::Load* source, int64_t stride, int count, Total<T> (&totals)[N]) {
  using Load = typename Run<T, N>::Load;
  for (; count > 0; count -= kRunFrames) {
    Run<T, N> run;
    for (int left = count < kRunFrames ? count : kRunFrames; left > 0; left -= kLoadsInFlight) {
      Load loads[kLoadsInFlight] = {};
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (i < left) loads[i] = source[i * stride];
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) run.add(loads[i]);
      source += kLoadsInFlight * stride;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) totals[i] += run[i];
  }
}

template <typename T, int N>
__global__ void __launch_bounds__(kThreads) mean_frames(MeanFrames job, unsigned blocks_per_image) {
  // The padding spreads a vector's elements over the banks.
  __shared__ Total<T> shared[N][kThreads + 2];
  const int lanes = blockDim.x, slices = blockDim.y, lane = threadIdx.x, slice = threadIdx.y;
  const int64_t image = blockIdx.x / blocks_per_image, vectors = job.pixels / N;
  const int64_t first_vector = static_cast<int64_t>(blockIdx.x % blocks_per_image) * lanes;
  const int64_t start = job.ranges ? job.ranges[2 * image] : image * job.length;
  const int length = static_cast<int>(job.ranges ? job.ranges[2 * image + 1] - start : job.length);

  Total<T> totals[N] = {};
  if (first_vector + lane < vectors) {
    const auto* source = static_cast<const typename Run<T, N>::Load*>(job.frames);
    const int count = (length - slice + slices - 1) / slices;
    sum_frames<T, N>(source + (start + slice) * vectors + first_vector + lane, slices * vectors, count, totals);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) shared[i][slice * lanes + lane] = totals[i];
  __syncthreads();

  // In double, so that an exact sum is rounded once and a pixel that is always full gives exactly 1.
  const double scale = 1.0 / (static_cast<double>(length) * job.full_scale);
  float* out = job.out + image * job.pixels + first_vector * N;
  for (int pixel = slice * lanes + lane; pixel < lanes * N && first_vector + pixel / N < vectors; pixel += kThreads) {
    Total<T> total = 0;
    for (int i = 0; i < slices; ++i) total += shared[pixel % N][i * lanes + pixel / N];
    out[pixel] = static_cast<float>(total * scale);
  }
}

int64_t cdiv(int64_t numerator, int64_t denominator) { return (numerator + denominator - 1) / denominator; }

// Wide blocks read long runs of memory. Narrow ones turn few images, or long ranges, into more blocks.
unsigned choose_lanes(const MeanFrames& job, int64_t vectors, int multiprocessors) {
  constexpr int kMinLanes = 2, kFramesPerThread = 32, kBlocksPerMultiprocessor = 2;
  int lanes = kThreads;
  for (; lanes > kMinLanes; lanes /= 2) {
    const int64_t frames_per_thread = job.length * lanes / kThreads;
    const bool idle_lanes = lanes >= 2 * vectors;
    const bool idle_device = job.images * cdiv(vectors, lanes) < kBlocksPerMultiprocessor * multiprocessors;
    const bool long_blocks = lanes > 32 && frames_per_thread > kFramesPerThread;
    if (!idle_lanes && !long_blocks && !(idle_device && frames_per_thread > kLoadsInFlight)) break;
  }
  return lanes;
}

template <typename T, int N>
cudaError_t launch_vectors(const MeanFrames& job, int multiprocessors, cudaStream_t stream) {
  const int64_t vectors = job.pixels / N;
  const unsigned lanes = choose_lanes(job, vectors, multiprocessors);
  const int64_t blocks_per_image = cdiv(vectors, lanes);
  if (job.images * blocks_per_image > INT32_MAX) return cudaErrorInvalidConfiguration;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(job.images * blocks_per_image));
  config.blockDim = dim3(lanes, kThreads / lanes);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, mean_frames<T, N>, job, static_cast<unsigned>(blocks_per_image));
}

template <typename T>
cudaError_t launch_elements(const MeanFrames& job, int multiprocessors, cudaStream_t stream) {
  constexpr int kWide = 16 / sizeof(T);
  const bool aligned = reinterpret_cast<uintptr_t>(job.frames) % 16 == 0 && job.pixels % kWide == 0;
  return (aligned ? launch_vectors<T, kWide> : launch_vectors<T, 1>)(job, multiprocessors, stream);
}

}  // namespace

cudaError_t launch(const MeanFrames& job, int multiprocessors, cudaStream_t stream) {
  switch (job.element) {
    case Element::uint8: return launch_elements<uint8_t>(job, multiprocessors, stream);
    case Element::float16: return launch_elements<__half>(job, multiprocessors, stream);
    case Element::bfloat16: return launch_elements<__nv_bfloat16>(job, multiprocessors, stream);
    case Element::float32: return launch_elements<float>(job, multiprocessors, stream);
  }
  return cudaErrorInvalidValue;
}

}  // namespace gaitkernels
