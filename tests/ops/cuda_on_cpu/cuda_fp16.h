#pragma once

#include <cmath>
#include <cstdint>

// Finite values only.
struct __half {
  uint16_t bits;
  operator float() const {
    const int exponent = bits >> 10 & 31, mantissa = bits & 1023;
    return (bits >> 15 ? -1 : 1) * (exponent ? std::ldexp(1024.f + mantissa, exponent - 25) : std::ldexp(mantissa, -24));
  }
};
