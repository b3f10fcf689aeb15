// RGB or RGBA frames to limited-range I420 planes. A thread converts a block of 2x2 pixels.
#include "pixels.cuh"

extern "C" __global__ void yuv(const Job* __restrict__ jobs, float backdrop) {
    const Job& job = jobs[blockIdx.y];
    if (!job.assets || !job.yuv) return;
    int width = job.assets->background.width, height = job.assets->background.height;
    int columns = (width + 1) / 2, blocks = columns * ((height + 1) / 2);
    int channels = job.assets->channels;
    const unsigned char* __restrict__ image = job.image;
    unsigned char* __restrict__ planes = job.yuv;
    float red = job.red, blue = job.blue;
    GRID_STRIDE_LOOP(block, blocks) {
        float cb = 0, cr = 0;
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
            int x = block % columns * 2 + corner % 2, y = block / columns * 2 + corner / 2;
            int index = min(y, height - 1) * width + min(x, width - 1);
            float4 pixel = read_pixel(image, channels, index);
            float3 colour = over(make_float3(backdrop, backdrop, backdrop), pixel);
            float luma = red * colour.x + (1 - red - blue) * colour.y + blue * colour.z;
            planes[y * 2 * columns + x] = as_byte(16 + luma * (219.f / 255));
            cb += colour.z - luma, cr += colour.x - luma;
        }
        planes[4 * blocks + block] = as_byte(128 + cb * (112.f / 255 / 4) / (1 - blue));
        planes[5 * blocks + block] = as_byte(128 + cr * (112.f / 255 / 4) / (1 - red));
    }
}
