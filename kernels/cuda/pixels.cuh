// Sampling and blending colours, which run from 0 to 255. A float4's w is its alpha.
#pragma once
#include "inputs.cuh"

// A grid-stride loop over the items of one frame. A block's y index is its frame.
#define GRID_STRIDE_LOOP(item, count) \
    for (int item = blockIdx.x * blockDim.x + threadIdx.x; item < (count); \
         item += gridDim.x * blockDim.x)

__device__ inline float clamp01(float value) { return __saturatef(value); }
__device__ inline float squared(float value) { return value * value; }

// NaN becomes `low`, so the result is always safe as an index.
__device__ inline float clamp(float value, float low, float high) {
    return fminf(fmaxf(value, low), high);
}

__device__ inline float mix(float a, float b, float t) { return a + (b - a) * t; }

__device__ inline float3 mix(float3 a, float3 b, float t) {
    return make_float3(mix(a.x, b.x, t), mix(a.y, b.y, t), mix(a.z, b.z, t));
}

__device__ inline float4 mix(float4 a, float4 b, float t) {
    return make_float4(mix(a.x, b.x, t), mix(a.y, b.y, t), mix(a.z, b.z, t), mix(a.w, b.w, t));
}

__device__ inline float3 rgb(float4 colour) { return make_float3(colour.x, colour.y, colour.z); }

__device__ inline float3 over(float3 behind, float4 colour, float opacity = 1) {
    return mix(behind, rgb(colour), colour.w * (1.f / 255) * opacity);
}

__device__ inline float2 transform(const float (&affine)[2][3], float x, float y) {
    return make_float2(
        affine[0][0] * x + affine[0][1] * y + affine[0][2],
        affine[1][0] * x + affine[1][1] * y + affine[1][2]
    );
}

// Conversions between integers and floats are slow. The mantissa of a float from 2^23 up holds an
// integer, so adding or subtracting 2^23 converts too.
constexpr float TWO_TO_23 = 1 << 23;

__device__ inline unsigned as_byte(float value) {
    return __float_as_uint(clamp(value, 0, 255) + TWO_TO_23) & 255;
}

__device__ inline float byte_of(unsigned word, int index) {
    return __uint_as_float(__byte_perm(word, __float_as_uint(TWO_TO_23), 0x7440 + index)) -
           TWO_TO_23;
}

__device__ inline unsigned pack(float3 colour, float alpha) {
    return as_byte(colour.x) | as_byte(colour.y) << 8 | as_byte(colour.z) << 16 |
           as_byte(alpha) << 24;
}

__device__ inline float4 unpack(unsigned word) {
    return make_float4(byte_of(word, 0), byte_of(word, 1), byte_of(word, 2), byte_of(word, 3));
}

// Porter-Duff "over" with straight alpha, in the integers of `reference.source_over`.
__device__ inline unsigned source_over(unsigned behind, unsigned colour) {
    unsigned alpha = colour >> 24;
    if (alpha == 0 || alpha == 255) return alpha ? colour : behind;
    unsigned top_weight = 255 * alpha, under_weight = (behind >> 24) * (255 - alpha);
    unsigned total = top_weight + under_weight, result = (total + 127) / 255 << 24;
    for (int shift = 0; shift < 24; shift += 8) {
        unsigned top = colour >> shift & 255, under = behind >> shift & 255;
        result |= (top * top_weight + under * under_weight + total / 2) / total << shift;
    }
    return result;
}

// The bilinear sample of the values that `at(index)` gives, clamped to their rectangle.
template <class At>
__device__ inline auto bilinear(At at, int width, int height, float x, float y) {
    x = clamp(x, 0, width - 1), y = clamp(y, 0, height - 1);
    int column = x, row = y, first = row * width + column;
    int right = column < width - 1, down = row < height - 1 ? width : 0;
    return mix(
        mix(at(first), at(first + right), x - column),
        mix(at(first + down), at(first + down + right), x - column), y - row
    );
}

__device__ inline float4 sample(const Layers& layers, int layer, float x, float y) {
    const unsigned* pixels = layers.pixels + layer * layers.height * layers.width;
    auto at = [=](int index) { return unpack(__ldg(pixels + index)); };
    return bilinear(at, layers.width, layers.height, x, y);
}

__device__ inline float4 read_pixel(const unsigned char* image, int channels, int index) {
    const unsigned char* pixel = image + index * channels;
    return make_float4(pixel[0], pixel[1], pixel[2], channels == 4 ? pixel[3] : 255);
}

__device__ inline void write_pixel(unsigned char* image, int channels, int index, unsigned word) {
    if (channels == 4) {
        reinterpret_cast<unsigned*>(image)[index] = word;
        return;
    }
    for (int channel = 0; channel < 3; ++channel) image[3 * index + channel] = word >> 8 * channel;
}
