// Samples the painter's tiles from the frame, and applies the painter's output to the frame.
#include "pixels.cuh"

constexpr int PLANES = 12, MAX_TAPS = 32;

struct TileParams {
    float to_frame[2][3], to_tile[2][3], strength;  // A tile of strength 0 is skipped.
};

// Fills the first six of each tile's planes: the frame as warped, then with its layers.
extern "C" __global__ void gather(
    const Job* __restrict__ jobs, const TileParams* __restrict__ tiles, float* __restrict__ planes,
    int height, int width
) {
    const Job& job = jobs[blockIdx.y];
    const TileParams& tile = tiles[blockIdx.y];
    if (!job.assets || !(tile.strength > 0)) return;
    const Layers& frame = job.assets->background;
    int taps = clamp(rintf(hypotf(tile.to_frame[0][0], tile.to_frame[1][0])), 1, MAX_TAPS);
    int area = height * width;
    GRID_STRIDE_LOOP(item, 2 * area) {
        int layered = item / area, texel = item % area;
        auto image = layered ? job.image : reinterpret_cast<const unsigned char*>(job.triangle_ids);
        int channels = layered ? job.assets->channels : 4;
        auto at = [=](int index) { return rgb(read_pixel(image, channels, index)); };
        float sums[3] = {};
        for (int i = 0; i < taps * taps; ++i) {
            auto [x, y] = transform(
                tile.to_frame, texel % width + (i % taps + .5f) / taps - .5f,
                texel / width + (i / taps + .5f) / taps - .5f
            );
            float3 colour = bilinear(at, frame.width, frame.height, x, y);
            sums[0] += colour.x, sums[1] += colour.y, sums[2] += colour.z;
        }
        for (int channel = 0; channel < 3; ++channel)
            planes[(blockIdx.y * PLANES + 3 * layered + channel) * area + texel] =
                sums[channel] / (255 * taps * taps);
    }
}

// `maps` holds a gain and a bias, each of three colours, for every texel of every tile.
extern "C" __global__ void retouch(
    const Job* __restrict__ jobs, const TileParams* __restrict__ tiles,
    const float3* __restrict__ maps, int height, int width
) {
    const Job& job = jobs[blockIdx.y];
    const TileParams& tile = tiles[blockIdx.y];
    if (!job.assets || !(tile.strength > 0)) return;
    const Layers& frame = job.assets->background;
    const float3* tile_maps = maps + blockIdx.y * height * width * 2;

    auto [middle_x, middle_y] = transform(tile.to_frame, width / 2.f, height / 2.f);
    float half_size[2];
    for (int i = 0; i < 2; ++i)
        half_size[i] =
            (fabsf(tile.to_frame[i][0]) * width + fabsf(tile.to_frame[i][1]) * height) / 2;
    int left = clamp(middle_x - half_size[0], 0, frame.width);
    int top = clamp(middle_y - half_size[1], 0, frame.height);
    int columns = clamp(middle_x + half_size[0] + 2, left, frame.width) - left;
    int rows = clamp(middle_y + half_size[1] + 2, top, frame.height) - top;
    GRID_STRIDE_LOOP(item, rows * columns) {
        int column = left + item % columns, row = top + item / columns;
        auto [x, y] = transform(tile.to_tile, column, row);
        if (!(x >= 0 && x < width - 1 && y >= 0 && y < height - 1)) continue;
        float3 gain =
            bilinear([=](int index) { return tile_maps[2 * index]; }, width, height, x, y);
        float3 bias =
            bilinear([=](int index) { return tile_maps[2 * index + 1]; }, width, height, x, y);
        int pixel = row * frame.width + column, channels = job.assets->channels;
        float4 before = read_pixel(job.image, channels, pixel);
        float3 after = make_float3(
            before.x + gain.x * before.x + 255 * bias.x,
            before.y + gain.y * before.y + 255 * bias.y, before.z + gain.z * before.z + 255 * bias.z
        );
        write_pixel(
            job.image, channels, pixel, pack(mix(rgb(before), after, tile.strength), before.w)
        );
    }
}
