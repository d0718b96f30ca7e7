// The gait energy image on a GPU. Nothing here depends on torch, so one build serves all its versions.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace gaitkernels {

enum class Element { uint8, float16, bfloat16, float32 };

struct MeanFrames {
  const void* frames;     // [T, pixels]
  Element element;
  const int64_t* ranges;  // [images, 2] half-open, or null for consecutive runs of `length` frames
  float* out;             // [images, pixels]
  int64_t images;
  int64_t length;         // with ranges, the longest
  int64_t pixels;
  int full_scale;         // what a full pixel holds: 255 or 1
};

cudaError_t launch(const MeanFrames& job, int multiprocessors, cudaStream_t stream);

}  // namespace gaitkernels
