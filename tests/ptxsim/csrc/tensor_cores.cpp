// ldmatrix, stmatrix, mma.sync and wgmma.
//
// All four work on fragments of 8 rows by 16 bytes. A fragment is exactly one 32-bit register across a warp, and is
// what the ISA calls a core matrix in shared memory.
#ifdef __F16C__
#include <immintrin.h>
#endif

#include "warp.h"

namespace {

enum Type { F16, BF16, TF32 };  // in the order of PRODUCT_TYPES in decode.py

struct Fragment {
  alignas(64) u16 rows[8][8];

  Fragment transposed() const {
    Fragment result;
    for (int i = 0; i < 8; i++)
      for (int j = 0; j < 8; j++) result.rows[i][j] = rows[j][i];
    return result;
  }
};

template <Type TYPE>
constexpr int COLUMNS = TYPE == TF32 ? 4 : 8;

template <Type TYPE>
void widen(const Fragment& fragment, float* __restrict values) {
  const u16* halves = fragment.rows[0];
  if (TYPE == TF32)
    for (int i = 0; i < 32; i++) values[i] = from_f32(((const u32*)halves)[i] & 0xffffe000);
  else if (TYPE == BF16)
    for (int i = 0; i < 64; i++) values[i] = from_bf16(halves[i]);
#ifdef __F16C__
  else
    for (int i = 0; i < 64; i += 8)
      _mm256_storeu_ps(values + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)(halves + i))));
#else
  else
    for (int i = 0; i < 64; i++) values[i] = from_f16(halves[i]);
#endif
}

// A warp's 16 rows of the first operand, which is HALVES fragments deep.
template <Type TYPE, int HALVES>
class Multiplier {
  static constexpr int K = COLUMNS<TYPE>;
  typedef float Column __attribute__((vector_size(64)));
  Column columns[HALVES][K];

 public:
  explicit Multiplier(const Fragment* a) {
    for (int half = 0; half < HALVES; half++) {
      alignas(64) float rows[16 * K];
      widen<TYPE>(a[2 * half], rows), widen<TYPE>(a[2 * half + 1], rows + 8 * K);
      float* __restrict target = (float*)columns[half];
      for (int row = 0; row < 16; row++)
        for (int k = 0; k < K; k++) target[16 * k + row] = rows[K * row + k];
    }
  }

  // The product with 8 columns. Results 0 and 1 are the even and odd columns, first of rows 0-7 and then of rows 8-15.
  void multiply(const Fragment* b, float (&results)[2][2 * LANES]) const {
    Column sums[8] = {};
    for (int half = 0; half < HALVES; half++) {
      alignas(64) float values[8 * K];
      widen<TYPE>(b[half], values);
      asm("" : : "r"(values) : "memory");  // broadcasts from memory are faster than from vector registers
#pragma GCC unroll 8
      for (int k = 0; k < K; k++)
#pragma GCC unroll 8
        for (int n = 0; n < 8; n++) sums[n] += columns[half][k] * values[K * n + k];
    }
    // Lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8.
    for (int odd = 0; odd < 2; odd++)
      for (int row = 0; row < 16; row++)
        for (int t = 0; t < 4; t++) results[odd][4 * row + t] = ((const float*)sums)[16 * (2 * t + odd) + row];
  }

  // Operands d to d + 3 become operands c to c + 3, or zero if c < 0, plus the product.
  void accumulate(const Step& step, const Fragment* b, int d, int c) const {
    alignas(64) float results[2][2 * LANES];
    multiply(b, results);
    for (int i = 0; i < 4; i++) {
      float* __restrict result = results[i % 2] + i / 2 * LANES;
      if (c >= 0)
        for (int lane = 0; lane < LANES; lane++) result[lane] += step.operand<float>(c + i)[lane];
      memcpy(step.operand<float>(d + i), result, 4 * LANES);
    }
  }

  // The same for two operands of float16 pairs. The sum is rounded once.
  void accumulate_halves(const Step& step, const Fragment* b, int d, int c) const {
    alignas(64) float results[2][2 * LANES];
    multiply(b, results);
    for (int i = 0; i < 2; i++)
      for (int lane = 0; lane < LANES; lane++)
        for (int odd = 0; odd < 2; odd++) {
          const float sum = results[odd][i * LANES + lane] + from_f16(step.operand<u16>(c + i)[2 * lane + odd]);
          step.operand<u16>(d + i)[2 * lane + odd] = to_f16(sum);
        }
  }
};

void need_whole_warp(const Step& step) {
  if (step.mask != ALL) fault("only lanes %#x reach an instruction that needs the whole warp", step.mask);
}

// Operands: the rows' addresses, then `count` registers.
struct Matrices {
  s32 address_width, offset, count, transposed;
};

void locate_rows(const Step& step, const Matrices& o, u32* offsets) {
  need_whole_warp(step);
  for (int row = 0; row < 8 * o.count; row++) {
    u64 address =
        o.address_width == 8 ? step.operand<u64>(0)[row] + o.offset : u32(step.operand<u32>(0)[row] + o.offset);
    offsets[row] = step.warp.shared.offset(address, 16);
  }
  Shared::count_wavefronts(offsets, ALL >> (LANES - 8 * o.count), 16, step.tally);
}

// Operands: SUMS of d, then those of a, b and c. Four hold float32 sums, and two hold float16 ones.
template <Type TYPE, int HALVES, int SUMS = 4>
void multiply_registers(const Step& step) {
  Fragment a[2 * HALVES], b[HALVES];
  for (int i = 0; i < 2 * HALVES; i++) a[i] = *step.operand<Fragment>(SUMS + i);
  for (int i = 0; i < HALVES; i++) b[i] = *step.operand<Fragment>(SUMS + 2 * HALVES + i);
  const Multiplier<TYPE, HALVES> multiplier(a);
  if (SUMS == 4)
    multiplier.accumulate(step, b, 0, SUMS + 3 * HALVES);
  else
    multiplier.accumulate_halves(step, b, 0, SUMS + 3 * HALVES);
}

// The fragment that is `block` times 8 along M or N and `half` along K, of the matrix that an operand describes.
Fragment described_fragment(const Step& step, int operand, bool transposed, u32 block, u32 half) {
  const u64 descriptor = *step.operand<u64>(operand);
  if (descriptor >> 49 & 7) fault("the descriptor %#llx has a base offset, which is not modelled", descriptor);
  auto field = [&](int bit) { return u32(descriptor >> bit & 0x3fff) << 4; };
  const u32 mode = descriptor >> 62, pitch = mode ? 256 >> mode : 16, chunks = pitch / 16;
  const u32 leading = field(16), stride = field(32);
  const u32 first = field(0) + (!mode         ? block * stride + half * leading
                                : !transposed ? block * stride + half * 16
                                              : block % chunks * 16 + block / chunks * leading + half * stride);
  Warp& warp = step.warp;
  Fragment fragment;
  for (u32 row = 0; row < 8; row++) {
    const u32 address = first + row * pitch, at = warp.shared.offset(address ^ (address >> 7 & (chunks - 1)) << 4, 16);
    warp.shared.read<16>(at, fragment.rows[row], warp.number, step.tally);
    warp.shared.lock(at), warp.product_rows.add(at);
  }
  return transposed ? fragment.transposed() : fragment;
}

// Operands: whether to accumulate, b's descriptor, a's descriptor or four registers, then d.
struct GroupProduct {
  s32 type, n, a_in_registers, transpose_a, transpose_b;
};

template <Type TYPE>
void multiply_described(const Step& step, const GroupProduct& o) {
  Fragment a[4], b[2];
  for (int i = 0; i < 4; i++)
    a[i] = o.a_in_registers ? *step.operand<Fragment>(2 + i)
                            : described_fragment(step, 2, o.transpose_a, step.warp.number % 4 * 2 + i % 2, i / 2);
  const Multiplier<TYPE, 2> multiplier(a);
  for (int block = 0; block < o.n / 8; block++) {
    for (int half = 0; half < 2; half++) b[half] = described_fragment(step, 1, o.transpose_b, block, half);
    const int d = (o.a_in_registers ? 6 : 3) + 4 * block;
    multiplier.accumulate(step, b, d, *step.operand<u8>(0) ? d : -1);
  }
}

}  // namespace

HANDLER(load_matrices) {
  const Matrices o = step.options<Matrices>();
  u32 offsets[LANES];
  locate_rows(step, o, offsets);
  for (int i = 0; i < o.count; i++) {
    Fragment fragment;
    for (int row = 0; row < 8; row++)
      step.warp.shared.read<16>(offsets[8 * i + row], fragment.rows[row], step.warp.number, step.tally);
    *step.operand<Fragment>(1 + i) = o.transposed ? fragment.transposed() : fragment;
  }
}

HANDLER(store_matrices) {
  const Matrices o = step.options<Matrices>();
  u32 offsets[LANES];
  locate_rows(step, o, offsets);
  for (int i = 0; i < o.count; i++) {
    const Fragment &own = *step.operand<Fragment>(1 + i), fragment = o.transposed ? own.transposed() : own;
    for (int row = 0; row < 8; row++)
      step.warp.shared.write<16>(offsets[8 * i + row], fragment.rows[row], step.warp.number, step.tally);
  }
}

HANDLER(warp_product) {
  struct Options {
    s32 type, halves;
  };
  static Handler* const variants[3][2] = {{multiply_registers<F16, 1>, multiply_registers<F16, 2>},
                                          {multiply_registers<BF16, 1>, multiply_registers<BF16, 2>},
                                          {multiply_registers<TF32, 1>, multiply_registers<TF32, 2>}};
  const Options o = step.options<Options>();
  need_whole_warp(step);
  variants[o.type][o.halves - 1](step);
}

HANDLER(warp_product_in_halves) {
  need_whole_warp(step);
  multiply_registers<F16, 2, 2>(step);
}

// Each warp computes its own 16 of the 64 rows at once. Its operands stay locked until it waits.
HANDLER(group_product) {
  const GroupProduct o = step.options<GroupProduct>();
  need_whole_warp(step);
  (o.type == F16    ? multiply_described<F16>
   : o.type == BF16 ? multiply_described<BF16>
                    : multiply_described<TF32>)(step, o);
}

HANDLER(commit_products) { step.warp.product_rows.commit(); }

HANDLER(wait_for_products) {
  Warp& warp = step.warp;
  warp.product_rows.wait(step.options<s32>(), [&](u32 at) { warp.shared.unlock(at, warp.number); });
}
