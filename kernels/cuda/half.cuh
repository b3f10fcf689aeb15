// Half-precision storage. NVIDIA's own header is not part of NVRTC, and so may be absent.
#pragma once

struct Half {
    unsigned short bits;
};

__device__ inline float to_float(float value) { return value; }
__device__ inline void store(float* target, float value) { *target = value; }

#ifdef __CUDACC__
__device__ inline float to_float(Half value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

__device__ inline void store(Half* target, float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(target->bits) : "f"(value));
}
#else
inline float to_float(Half value) { return __builtin_bit_cast(_Float16, value); }
inline void store(Half* target, float value) {
    *target = __builtin_bit_cast(Half, _Float16(value));
}
#endif
