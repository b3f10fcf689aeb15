// The FOMM networks' input conversion, and the paste-back. `kernels/paste.py` is the reference.
#include "half.cuh"

struct alignas(4) Rgba {
    unsigned char at[4];
};

// One frame. Its fields are those of the reference.
struct PasteJob {
    unsigned char* frame;
    const Rgba* person;
    const Rgba* background;
    const unsigned char* head_weight;
    int width, height, channels, pad, taps, covers;
    float feather, to_crop[6], to_rest[6];
};

__device__ inline float2 transform(const float* affine, float x, float y) {
    return make_float2(
        affine[0] * x + affine[1] * y + affine[2], affine[3] * x + affine[4] * y + affine[5]
    );
}

// Calls `add(pixel, weight)` for the four pixels round a position, clamped to the image's edge.
template <class Add>
__device__ inline void clamped_bilinear(float x, float y, int width, int height, Add add) {
    x = fminf(fmaxf(x, 0), width - 1), y = fminf(fmaxf(y, 0), height - 1);
    int left = x, top = y;
    for (int corner = 0; corner < 4; ++corner) {
        int column = left + corner % 2, row = top + corner / 2;
        add(min(row, height - 1) * width + min(column, width - 1),
            (1 - fabsf(x - column)) * (1 - fabsf(y - row)));
    }
}

extern "C" __global__ void normalise(Half* colours, const unsigned char* bytes, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) store(colours + index, bytes[index] / 255.0f);
}

// The grid's y is the frame. A grid-stride loop lets one graph serve frames of any size.
extern "C" __global__ void paste(const PasteJob* frames, const Half* crops, int side) {
    const PasteJob job = frames[blockIdx.y];
    const Half* crop = crops + (long long)blockIdx.y * side * side * 3;
    for (int pixel = blockIdx.x * blockDim.x + threadIdx.x; pixel < job.width * job.height;
         pixel += gridDim.x * blockDim.x) {
        float x = pixel % job.width, y = pixel / job.width,
              head_weight = job.head_weight[pixel] / 255.0f;
        float2 rest = transform(job.to_rest, x, y), inside = transform(job.to_crop, x, y);
        float person[4] = {}, generated[3] = {};
        clamped_bilinear(
            x + head_weight * (rest.x - x) + job.pad, y + head_weight * (rest.y - y) + job.pad,
            job.width + 2 * job.pad, job.height + 2 * job.pad, [&](int from, float weight) {
                Rgba texel = job.person[from];
                for (int channel = 0; channel < 4; ++channel)
                    person[channel] += weight * texel.at[channel];
            }
        );
        float edge_distance =
            fminf(fminf(inside.x, inside.y), side - 1 - fmaxf(inside.x, inside.y)) + 0.5f;
        float opacity = job.feather > 0 ? __saturatef(edge_distance / job.feather) : 1,
              alpha = person[3] / 255;
        for (int tap = 0; opacity > 0 && tap < job.taps * job.taps; ++tap) {
            float right = (tap % job.taps + 0.5f) / job.taps - 0.5f,
                  down = (tap / job.taps + 0.5f) / job.taps - 0.5f;
            float2 position = transform(job.to_crop, x + right, y + down);
            clamped_bilinear(position.x, position.y, side, side, [&](int from, float weight) {
                weight *= 255.0f / (job.taps * job.taps);
                for (int colour = 0; colour < 3; ++colour)
                    generated[colour] += weight * to_float(crop[3 * from + colour]);
            });
        }
        float behind = job.channels == 3 ? 1 - alpha : 0;
        Rgba background = job.background[pixel];
        unsigned char* target = job.frame + pixel * job.channels;
        for (int colour = 0; colour < 3; ++colour) {
            float base = person[colour] + behind * (background.at[colour] - person[colour]);
            float under = job.covers ? base : person[colour];
            float change = opacity * (job.covers ? 1 : 1 - behind) * (generated[colour] - under);
            target[colour] = fminf(fmaxf(base + change, 0), 255) + 0.5f;
        }
        if (job.channels == 4) target[3] = person[3] + 0.5f;
    }
}
