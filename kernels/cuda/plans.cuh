// The records of `kernels/inputs.py` and `figure.py`, field for field.
#pragma once

constexpr int MOST_KEYPOINTS = 128, MOST_PARTS = 6, MOST_LAYERS = 8, MOST_EDGE_POINTS = 32;

struct Moves {
    float motions[MOST_KEYPOINTS][2][3], rest[2][4], posed[2][4], body[3][2];
};

struct Shading {
    float softness, rim_width, rim, seam, shadow_depth, shadow, corners, full_gap, lining_depth;
    float3 dark, lining;
};

struct Fill {
    int gap;
    float opacity, to_layer[2][3], shifts[MOST_LAYERS][2];
    Shading shading;
};

struct Ink {
    int cels, points;
    float to_layer[2][3], edges[2][MOST_EDGE_POINTS][2], moves[2][MOST_EDGE_POINTS][2];
    float gaze[2], reach, opacities[MOST_LAYERS], weights[2], taper, softness;
    float3 colour;
};

struct Plan {
    int fill_count, ink_count;
    Moves moves;
    Fill fills[MOST_PARTS];
    Ink inks[MOST_PARTS];
};

// A stack of `count` pictures, each pixel one word with red in its lowest byte.
struct Layers {
    const unsigned* pixels;
    int count, height, width;
};

struct Gap {
    Layers layers;
    const int* edges;
    int points;
};

struct Cels {
    Layers layers;
    int rides[MOST_LAYERS], inside[MOST_LAYERS];
};

struct Figure {
    const float3* vertices;
    const int *starts, *keypoints;
    const float3* masks;
    const float4* follows;
    const int* triangles;
    const float2* texels;
    Layers texture, background;
    const Gap* gaps;
    const Cels* cels;
    int vertex_count, triangle_count, channels;
};

// One frame of a batch. A slot that is not in use has no figure.
struct Job {
    const Figure* figure;
    float2* points;        // where each vertex has landed
    unsigned* owners;      // each pixel's triangle plus one; after `shade`, its colour as warped
    unsigned char* image;  // RGB or RGBA
    unsigned char* yuv;    // null, unless the frame goes to an encoder
    float red, blue;       // that encoder's matrix
    Plan plan;
};
