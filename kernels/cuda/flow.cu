// Linear blend skinning: each vertex's position, from the keypoints, their Jacobians and the pose.
#include "pixels.cuh"

__device__ inline float project(const float (&row)[4], float3 point) {
    return row[0] * point.x + row[1] * point.y + row[2] * point.z + row[3];
}

extern "C" __global__ void flow(const Job* __restrict__ jobs) {
    const Job& job = jobs[blockIdx.y];
    if (!job.assets) return;
    const RenderAssets& assets = *job.assets;
    const Deformation& deformation = job.params.deformation;
    GRID_STRIDE_LOOP(vertex, assets.vertex_count) {
        float3 point = assets.vertices[vertex];
        for (int entry = assets.starts[vertex]; entry < assets.starts[vertex + 1]; ++entry) {
            auto [weight, dx, dy] = assets.weights[entry];
            const auto& motion = deformation.motions[assets.keypoints[entry]];
            point.x += motion[0][0] * weight + motion[0][1] * dx + motion[0][2] * dy;
            point.y += motion[1][0] * weight + motion[1][1] * dx + motion[1][2] * dy;
        }
        auto [head, left, right, hair] = assets.rigid_weights[vertex];
        float position[2];
        for (int i = 0; i < 2; ++i) {
            float at_rest = project(deformation.rest[i], point);
            position[i] = mix(at_rest, project(deformation.posed[i], point), head) +
                          left * deformation.body[0][i] + right * deformation.body[1][i] +
                          hair * deformation.body[2][i];
        }
        job.points[vertex] = make_float2(position[0], position[1]);
    }
}
