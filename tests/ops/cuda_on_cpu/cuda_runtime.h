// Just enough of CUDA to run csrc/ on a CPU: blocks one after another, and a block's threads as real threads.
#pragma once

#include <barrier>
#include <cstdint>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

struct dim3 {
  unsigned x, y;
  dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
};
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorInvalidConfiguration };
using cudaStream_t = void*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline thread_local dim3 threadIdx, blockIdx, blockDim;
inline std::barrier<>* block_barrier;

inline void __syncthreads() { block_barrier->arrive_and_wait(); }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int*) { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "launch refused"; }

template <typename Kernel, typename... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel, Args... args) {
  const dim3 shape = config->blockDim;
  std::barrier<> barrier(shape.x * shape.y);
  block_barrier = &barrier;
  std::vector<std::jthread> threads;
  for (unsigned i = 0; i < shape.x * shape.y; ++i) {
    threads.emplace_back([=] {
      blockDim = shape;
      threadIdx = dim3(i % shape.x, i / shape.x);
      for (blockIdx.x = 0; blockIdx.x < config->gridDim.x; ++blockIdx.x) {
        kernel(args...);
        __syncthreads();
      }
    });
  }
  return cudaSuccess;
}
