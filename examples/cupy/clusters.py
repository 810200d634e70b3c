"""The assignment step of k-means as a CuPy RawKernel, timed and checked, with nothing in it for the tuner.

tune -- python3 clusters.py
"""

import sys

import cupy as cp
import numpy as np

POINTS = 1 << 18
CENTRES = 64
DIMENSIONS = 24
REPEATS = 20

KERNEL = r"""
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
"""


def main() -> int:
    random = np.random.default_rng(0)
    centres = random.standard_normal((CENTRES, DIMENSIONS), dtype=np.float32)
    expected = random.integers(CENTRES, size=POINTS)
    points = centres[expected].T + 0.05 * random.standard_normal((DIMENSIONS, POINTS), dtype=np.float32)

    nearest = cp.RawKernel(KERNEL, "nearest")
    labels = cp.empty(POINTS, dtype=cp.int32)
    arrays = (cp.asarray(points, order="C"), cp.asarray(centres), labels)
    sizes = (np.int32(POINTS), np.int32(CENTRES), np.int32(DIMENSIONS))
    start, stop = cp.cuda.Event(), cp.cuda.Event()
    for repeat in range(-1, REPEATS):
        if repeat == 0:
            start.record()
        nearest((POINTS // 256,), (256,), arrays + sizes)
    stop.record()
    stop.synchronize()

    passed = np.array_equal(labels.get(), expected)
    print(f"Time = {cp.cuda.get_elapsed_time(start, stop) / REPEATS:.6f} ms")
    print("Test passed" if passed else "Test failed")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
