// A tiled matrix product with no main: C = A * B, all in rows. matmul.json says how to launch and tune it.
//
// A block computes a TILE_M by TILE_N tile of C, and each of its threads WORK_M by WORK_N of that.

#ifndef TILE_M
#define TILE_M 32
#endif
#ifndef TILE_N
#define TILE_N 32
#endif
#ifndef TILE_K  // how much of the inner dimension is in shared memory at once
#define TILE_K 32
#endif
#ifndef WORK_M
#define WORK_M 1
#endif
#ifndef WORK_N
#define WORK_N 1
#endif

constexpr int kRows = TILE_M / WORK_M;
constexpr int kColumns = TILE_N / WORK_N;
constexpr int kThreads = kRows * kColumns;

__global__ void __launch_bounds__(kThreads) matmul(int m, int n, int k, const float* a, const float* b, float* c) {
    extern __shared__ float tiles[];
    float* tile_a = tiles;
    float* tile_b = tiles + TILE_M * TILE_K;
    const int thread = threadIdx.y * kColumns + threadIdx.x;
    const int top = blockIdx.y * TILE_M, left = blockIdx.x * TILE_N;

    float sums[WORK_M][WORK_N] = {};
    for (int start = 0; start < k; start += TILE_K) {
        for (int i = thread; i < TILE_M * TILE_K; i += kThreads) {
            const int row = top + i / TILE_K, column = start + i % TILE_K;
            tile_a[i] = row < m && column < k ? a[row * k + column] : 0;
        }
        for (int i = thread; i < TILE_K * TILE_N; i += kThreads) {
            const int row = start + i / TILE_N, column = left + i % TILE_N;
            tile_b[i] = row < k && column < n ? b[row * n + column] : 0;
        }
        __syncthreads();
        for (int step = 0; step < TILE_K; ++step) {
            for (int y = 0; y < WORK_M; ++y) {
                const float from_a = tile_a[(threadIdx.y + y * kRows) * TILE_K + step];
                for (int x = 0; x < WORK_N; ++x) sums[y][x] += from_a * tile_b[step * TILE_N + threadIdx.x + x * kColumns];
            }
        }
        __syncthreads();
    }
    for (int y = 0; y < WORK_M; ++y) {
        for (int x = 0; x < WORK_N; ++x) {
            const int row = top + threadIdx.y + y * kRows, column = left + threadIdx.x + x * kColumns;
            if (row < m && column < n) c[row * n + column] = sums[y][x];
        }
    }
}
