// The kernel of examples/pytorch, at the same size.

#include "standalone.h"

// Scales each row to a root mean square of 1. A warp takes a row.
__global__ void normalise(const float* in, float* out, int rows, int width) {
    const int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    float sum = 0;
    for (int i = lane; i < width; i += 32) sum += in[row * width + i] * in[row * width + i];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
    const float factor = rsqrtf(sum / width + 1e-6f);
    for (int i = lane; i < width; i += 32) out[row * width + i] = in[row * width + i] * factor;
}

int main() {
    const int rows = 16384, width = 1024;
    float *in = random_floats(rows * width), *out = random_floats(rows * width);
    for (int repeat = 0; repeat < 50; ++repeat) normalise<<<rows / 8, 256>>>(in, out, rows, width);
    return cudaDeviceSynchronize();
}
