// Factors packed, column-major N x N matrices of f64 in place, COUNT in each block, by cuSolverDx.
// cusolverdx.py defines the macros, and has libmathdx generate `solve`.

extern "C" __device__ void solve(TYPES);

constexpr int WIDTH = LD % 2 || PITCH % 2 ? 1 : 2, STEP = THREADS * WIDTH, ALL = COUNT * N * N;

// Where element i of a block's matrices lies in shared memory.
__device__ __forceinline__ int place(int i) { return i / (N * N) * PITCH + i / N % N * LD + i % N; }

// Whether the WIDTH elements from i on need no copy, as they lie above the diagonal's squares of GRAIN x GRAIN.
constexpr int GRAIN = N == 32 ? 8 : 1;
__device__ __forceinline__ bool is_skipped(int i) { return TRIANGLE && i % N + WIDTH <= i / N % N / GRAIN * GRAIN; }

__device__ __forceinline__ void load(const double* from, double* shared) {
#pragma unroll 8
    for (int first = 0; first < ALL; first += STEP) {
        const int i = first + threadIdx.x * WIDTH;
        if (ALL % STEP && i >= ALL) break;
        if (is_skipped(i)) continue;
        const unsigned to = (unsigned)__cvta_generic_to_shared(shared + place(i));
        if (WIDTH == 2) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(from + i));
        else asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" :: "r"(to), "l"(from + i));
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

__device__ __forceinline__ void store(const double* shared, double* to) {
    __syncthreads();
#pragma unroll 8
    for (int first = 0; first < ALL; first += STEP) {
        const int i = first + threadIdx.x * WIDTH;
        if (ALL % STEP && i >= ALL) break;
        if (is_skipped(i)) continue;
        const double* from = shared + place(i);
        if (WIDTH == 2) *(double2*)(to + i) = *(const double2*)from;
        else to[i] = *from;
    }
}

// `sides` gets the pivots or tau, which have WORDS words for each matrix.
extern "C" __global__ void __launch_bounds__(BOUNDS) factor(double* matrices, int* sides, int* infos) {
    extern __shared__ __align__(16) double shared[];
    const size_t first = (size_t)blockIdx.x * COUNT;
    load(matrices + first * N * N, shared);
#if BY_THREAD
    double a[N * N], side[N], *own = shared + threadIdx.x * PITCH;
    int* info = infos + first + threadIdx.x;
#pragma unroll
    for (int i = 0; i < N * N; i++) a[i] = own[i];
    solve(ARGUMENTS);
#pragma unroll
    for (int i = 0; i < N * N; i++) own[i] = a[i];
#pragma unroll
    for (int i = 0; i < WORDS; i += 4) {
        const int* words = (int*)side + i;
        *(int4*)(sides + (first + threadIdx.x) * WORDS + i) = make_int4(words[0], words[1], words[2], words[3]);
    }
    store(shared, matrices + first * N * N);
#else
    double *a = shared, *side = a + COUNT * PITCH;
    int* info = infos + first;
    solve(ARGUMENTS);
    store(shared, matrices + first * N * N);
    for (int i = threadIdx.x; i < COUNT * WORDS; i += THREADS) sides[first * WORDS + i] = ((int*)side)[i];
#endif
}
