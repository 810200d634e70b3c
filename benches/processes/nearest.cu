// The kernel of examples/cupy, at the same size.

#include "standalone.h"

// Labels each point with its nearest centre. The points are stored one coordinate after another.
extern "C" __global__ void nearest(const float* points, const float* centres, int* labels, int n, int k, int dims) {
    const int point = blockIdx.x * blockDim.x + threadIdx.x;
    if (point >= n) return;
    float least = 3e38f;
    int label = 0;
    for (int centre = 0; centre < k; ++centre) {
        float distance = 0;
        for (int d = 0; d < dims; ++d) {
            const float step = points[d * n + point] - centres[centre * dims + d];
            distance += step * step;
        }
        if (distance < least) least = distance, label = centre;
    }
    labels[point] = label;
}

int main() {
    const int n = 1 << 18, k = 64, dims = 24;
    float *points = random_floats(n * dims), *centres = random_floats(k * dims);
    int* labels = reinterpret_cast<int*>(random_floats(n));
    for (int repeat = 0; repeat < 20; ++repeat) nearest<<<n / 256, 256>>>(points, centres, labels, n, k, dims);
    return cudaDeviceSynchronize();
}
