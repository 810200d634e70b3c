// Sums 64M integers on the GPU, times that, and checks the sum against the CPU's.
//
// The first kernel leaves one partial sum a block, and the second adds those up.
//
// tune: BLOCK = 64, 128, 256, 512, 1024
// tune: BLOCKS_PER_SM = 1, 2, 4, 8, 16, 32
// tune: ITEMS = 1, 2, 4, 8, 16
// tune: WIDTH = 1, 2, 4
// tune: require WIDTH <= ITEMS

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#ifndef BLOCK  // threads in a block
#define BLOCK 256
#endif
#ifndef BLOCKS_PER_SM  // the size of the grid
#define BLOCKS_PER_SM 4
#endif
#ifndef ITEMS  // integers that a thread reads in each step
#define ITEMS 1
#endif
#ifndef WIDTH  // integers in each load
#define WIDTH 1
#endif

#define CHECK(call)                                                        \
    do {                                                                   \
        cudaError_t status = (call);                                       \
        if (status != cudaSuccess) {                                       \
            fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(status)); \
            exit(1);                                                       \
        }                                                                  \
    } while (0)

constexpr int kCount = 64 << 20;
constexpr int kWarp = 32;
constexpr int kFinishThreads = 1024;
constexpr int kWarmUps = 5;
constexpr int kRepeats = 100;

struct alignas(WIDTH * sizeof(int)) Pack {
    int values[WIDTH];
};

__device__ long long warp_sum(long long sum) {
    for (int offset = kWarp / 2; offset > 0; offset /= 2) {
        sum += __shfl_down_sync(0xffffffff, sum, offset);
    }
    return sum;
}

// The total over the block, which is valid in thread 0.
template <int kThreads>
__device__ long long block_sum(long long sum) {
    __shared__ long long warp_sums[kThreads / kWarp];
    sum = warp_sum(sum);
    if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = sum;
    __syncthreads();
    if (threadIdx.x < kWarp) {
        sum = warp_sum(threadIdx.x < kThreads / kWarp ? warp_sums[threadIdx.x] : 0);
    }
    return sum;
}

__global__ void partial_sums(const int* input, int count, long long* partials) {
    constexpr int kLoads = ITEMS / WIDTH;
    constexpr int kTile = BLOCK * ITEMS;
    const int tiles = count / kTile;

    long long sum = 0;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const Pack* packs = reinterpret_cast<const Pack*>(input + tile * kTile);
        for (int load = 0; load < kLoads; ++load) {
            const Pack pack = packs[load * BLOCK + threadIdx.x];
            for (int i = 0; i < WIDTH; ++i) sum += pack.values[i];
        }
    }
    // Whatever does not fill a tile.
    for (int i = tiles * kTile + blockIdx.x * BLOCK + threadIdx.x; i < count; i += gridDim.x * BLOCK) {
        sum += input[i];
    }

    sum = block_sum<BLOCK>(sum);
    if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

__global__ void finish(const long long* partials, int count, long long* total) {
    long long sum = 0;
    for (int i = threadIdx.x; i < count; i += kFinishThreads) sum += partials[i];
    sum = block_sum<kFinishThreads>(sum);
    if (threadIdx.x == 0) *total = sum;
}

int main() {
    std::vector<int> values(kCount);
    long long expected = 0;
    for (int i = 0; i < kCount; ++i) {
        values[i] = static_cast<uint32_t>(i) * 2654435761u >> 24;
        expected += values[i];
    }

    int sms = 0;
    CHECK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
    const int blocks = sms * BLOCKS_PER_SM;

    int* input;
    long long *partials, *total;
    CHECK(cudaMalloc(&input, kCount * sizeof(int)));
    CHECK(cudaMalloc(&partials, blocks * sizeof(long long)));
    CHECK(cudaMalloc(&total, sizeof(long long)));
    CHECK(cudaMemcpy(input, values.data(), kCount * sizeof(int), cudaMemcpyHostToDevice));
    CHECK(cudaMemset(total, 0, sizeof(long long)));

    cudaEvent_t start, stop;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&stop));
    for (int repeat = -kWarmUps; repeat < kRepeats; ++repeat) {
        if (repeat == 0) CHECK(cudaEventRecord(start));
        partial_sums<<<blocks, BLOCK>>>(input, kCount, partials);
        finish<<<1, kFinishThreads>>>(partials, blocks, total);
    }
    CHECK(cudaEventRecord(stop));
    CHECK(cudaGetLastError());

    long long result = 0;
    float ms = 0;
    CHECK(cudaMemcpy(&result, total, sizeof(long long), cudaMemcpyDeviceToHost));
    CHECK(cudaEventSynchronize(stop));
    CHECK(cudaEventElapsedTime(&ms, start, stop));

    printf("Time = %.9f s\n", ms / 1e3 / kRepeats);
    if (result != expected) {
        printf("Test failed: got %lld, expected %lld\n", result, expected);
        return 1;
    }
    printf("Test passed\n");
}
