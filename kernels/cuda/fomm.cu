// The dense-motion arithmetic of FOMM. `kernels/fomm.py` is the reference, and states the
// coordinates. Images are (batch, height, width, channels); the arithmetic is FP32.
#include "half.cuh"

constexpr float HEATMAP_VARIANCE = 0.01f, MIN_DETERMINANT = 1e-4f;

struct Keypoint {
    float x, y, a, b, c, d;
};

// Channels that are read or written in one access.
template <int count>
struct alignas(2 * count) Halves {
    Half at[count];
};

// One frame's encoded source image, which any number of frames may share.
struct EncodedSource {
    const Halves<8>* features;
    const float* guide;  // RGB
    const Keypoint* keypoints;
};

__device__ inline float2 pixel_centre(int pixel, int width, int height) {
    return make_float2(
        (2 * (pixel % width) + 1.0f) / width - 1, (2 * (pixel / width) + 1.0f) / height - 1
    );
}

// K_src + J_src inv(J_drv) (z - K_drv)
__device__ inline float2 first_order_motion(Keypoint s, Keypoint k, float2 z) {
    // A fused multiply-add would leave a singular Jacobian a rounding error of either sign.
    float determinant = __fmul_rn(k.a, k.d) - __fmul_rn(k.b, k.c);
    float size = fmaxf(fabsf(determinant), MIN_DETERMINANT);
    float scale = 1 / (determinant < 0 ? -size : size), right = z.x - k.x, down = z.y - k.y;
    float u = (k.d * right - k.b * down) * scale, v = (k.a * down - k.c * right) * scale;
    return make_float2(s.x + s.a * u + s.b * v, s.y + s.c * u + s.d * v);
}

__device__ inline float heatmap(Keypoint k, float2 z) {
    float right = z.x - k.x, down = z.y - k.y;
    return expf((right * right + down * down) * (-0.5f / HEATMAP_VARIANCE));
}

// Calls `add(pixel, weight)` for those of the four pixels round a position that lie in the image.
template <class Add>
__device__ inline void bilinear(float2 position, int width, int height, Add add) {
    float x = ((position.x + 1) * width - 1) / 2, y = ((position.y + 1) * height - 1) / 2;
    if (!(x > -1 && x < width && y > -1 && y < height)) return;  // true of a NaN too
    int left = floorf(x), top = floorf(y);
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
        int column = left + corner % 2, row = top + corner / 2;
        if (column >= 0 && column < width && row >= 0 && row < height)
            add(row * width + column, (1 - fabsf(x - column)) * (1 - fabsf(y - row)));
    }
}

// A thread for each motion of each pixel; the grid's y is the frame.
extern "C" __global__ void motion_planes(
    Halves<4>* planes, const EncodedSource* sources, const Keypoint* driving, int count, int width,
    int height
) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x, threads = width * height * (count + 1);
    if (thread >= threads) return;
    EncodedSource source = sources[blockIdx.y];
    float2 position = pixel_centre(thread / (count + 1), width, height);
    float values[4] = {};
    if (int motion = thread % (count + 1)) {
        Keypoint from = source.keypoints[motion - 1], to = driving[blockIdx.y * count + motion - 1];
        values[0] = heatmap(to, position) - heatmap(from, position);
        position = first_order_motion(from, to, position);
    }
    bilinear(position, width, height, [&](int pixel, float weight) {
        for (int colour = 0; colour < 3; ++colour)
            values[1 + colour] += weight * source.guide[3 * pixel + colour];
    });
    Halves<4> packed;
    for (int plane = 0; plane < 4; ++plane) store(packed.at + plane, values[plane]);
    planes[(long long)blockIdx.y * threads + thread] = packed;
}

// A pixel has `groups` of eight channels, which `pixel_threads` threads share; the grid's y is the
// frame. Each thread recomputes the flow, which is cheaper than a second pass over memory.
extern "C" __global__ void occluded_warp(
    Halves<8>* warped, const EncodedSource* sources, const Keypoint* driving, const Half* logits,
    int count, int width, int height, int groups, int pixel_threads
) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x, pixel = thread / pixel_threads;
    if (pixel >= width * height) return;
    long long in_batch = (long long)blockIdx.y * width * height + pixel;
    EncodedSource source = sources[blockIdx.y];
    logits += in_batch * (count + 2);

    float max_logit = to_float(logits[0]);
    for (int k = 1; k <= count; ++k) max_logit = fmaxf(max_logit, to_float(logits[k]));
    float2 position = pixel_centre(pixel, width, height);
    float total = expf(to_float(logits[0]) - max_logit), x = total * position.x,
          y = total * position.y;
    for (int k = 0; k < count; ++k) {
        float mask = expf(to_float(logits[k + 1]) - max_logit);
        float2 moved =
            first_order_motion(source.keypoints[k], driving[blockIdx.y * count + k], position);
        x += mask * moved.x, y += mask * moved.y, total += mask;
    }
    float2 flow = make_float2(x / total, y / total);
    float occlusion = 1 / (1 + expf(-to_float(logits[count + 1])));

    for (int group = thread % pixel_threads; group < groups; group += pixel_threads) {
        float values[8] = {};
        bilinear(flow, width, height, [&](int from, float weight) {
            Halves<8> read = source.features[from * groups + group];
            for (int channel = 0; channel < 8; ++channel)
                values[channel] += weight * to_float(read.at[channel]);
        });
        Halves<8> packed;
        for (int channel = 0; channel < 8; ++channel)
            store(packed.at + channel, values[channel] * occlusion);
        warped[in_batch * groups + group] = packed;
    }
}
