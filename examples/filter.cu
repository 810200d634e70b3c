// The filter that live_filter.rs loads. Edit it while that runs.

#ifndef RADIUS
#define RADIUS 4
#endif

// A box blur of an image with three bytes a pixel.
__global__ void filter(const unsigned char* in, unsigned char* out, int width, int height) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    int sums[3] = {};
    for (int dy = -RADIUS; dy <= RADIUS; ++dy) {
        for (int dx = -RADIUS; dx <= RADIUS; ++dx) {
            const int pixel = min(max(y + dy, 0), height - 1) * width + min(max(x + dx, 0), width - 1);
            for (int colour = 0; colour < 3; ++colour) sums[colour] += in[3 * pixel + colour];
        }
    }
    for (int colour = 0; colour < 3; ++colour) {
        out[3 * (y * width + x) + colour] = sums[colour] / ((2 * RADIUS + 1) * (2 * RADIUS + 1));
    }
}
