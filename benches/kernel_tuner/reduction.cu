// The kernel of examples/reduction.cu with no main, in a form that both tuners take: it adds into one total.

extern "C" __global__ void reduce(const int* input, int count, unsigned long long* total) {
    constexpr int kTile = BLOCK * ITEMS;
    const int tiles = count / kTile;

    long long sum = 0;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        for (int item = 0; item < ITEMS; ++item) sum += input[tile * kTile + item * BLOCK + threadIdx.x];
    }
    for (int i = tiles * kTile + blockIdx.x * BLOCK + threadIdx.x; i < count; i += gridDim.x * BLOCK) {
        sum += input[i];
    }

    __shared__ long long warp_sums[BLOCK / 32];
    for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(0xffffffff, sum, offset);
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    sum = threadIdx.x < BLOCK / 32 ? warp_sums[threadIdx.x] : 0;
    for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(0xffffffff, sum, offset);
    if (threadIdx.x == 0) atomicAdd(total, static_cast<unsigned long long>(sum));
}
