// The peer: NVIDIA cuBLASDx 0.4 (PyPI nvidia-mathdx==25.6.0), built for Hopper.
//
// `cargo xtask bench` compiles each PART (1 to 6) into a shared library. The benchmark loads them
// and launches these kernels on its own buffers, so both sides share data, checks and timers.
//
// "tile":    a block loads A and B once and accumulates A*B many times, one barrier each time.
// "batched": one block per problem, C = A*B.
//
// In global memory A is row-major and B column-major, both packed. C is packed in the order that
// suits the peer: column-major for f32 and c32, row-major for the tensor-core types.
// Each case comes in several variants (Smem, Store), and the benchmark keeps the fastest.
#include <cublasdx.hpp>

#include <algorithm>
#include <numeric>
#include <vector>

namespace dx = cublasdx;

// Input, accumulator and output scalars; Lanes is 2 for complex numbers.
template <class In, class Acc, class Out = Acc, int Lanes = 1>
struct Types {
    using in = In;
    using acc = Acc;
    using out = Out;
    static constexpr int lanes = Lanes;
    static constexpr bool fma = std::is_same_v<In, float>;  // no tensor cores, no swizzled layout
    template <class T> using value = std::conditional_t<Lanes == 2, dx::complex<T>, T>;
};
using f16 = Types<__half, float, __half>;
using f16_f32 = Types<__half, float>;
using bf16_f32 = Types<__nv_bfloat16, float>;
using tf32_f32 = Types<dx::tfloat32_t, float>;
using e4m3_f32 = Types<__nv_fp8_e4m3, float>;
using i8_i32 = Types<int8_t, int32_t>;
using f32 = Types<float, float>;
using f64 = Types<double, double>;
using c32 = Types<float, float, float, 2>;
using c64 = Types<double, double, double, 2>;

enum Suite { tile, batched };
// A and B in shared memory: suggest_layout_smem_*; with padded leading dimensions; or padded and
// transposed on the way in, which lets the FMA path use vector loads.
enum Smem { suggested, padded, transposed };
// C goes from registers to global memory directly, or through shared memory to coalesce.
enum Store { direct, staged };

template <class T, int M, int N, int K, int Threads, Smem L>
struct Gemm {
    using In = typename T::template value<typename T::in>;
    using Out = typename T::template value<typename T::out>;
    static constexpr auto c_order = T::fma ? dx::col_major : dx::row_major;
    using Base = decltype(dx::Size<M, N, K>() + dx::Function<dx::function::MM>() + dx::SM<900>() +
                          dx::Precision<typename T::in, typename T::in, typename T::acc>() +
                          dx::Type<T::lanes == 2 ? dx::type::complex : dx::type::real>() +
                          dx::MaxAlignment() + dx::BlockDim<Threads>() +
                          dx::experimental::StaticBlockDim());
    template <dx::arrangement A, dx::arrangement B>
    using Arranged = decltype(Base() + dx::Arrangement<A, B, c_order>() + dx::Block());
    using Global = Arranged<dx::row_major, dx::col_major>;
    using Blas = Arranged<L == transposed ? dx::col_major : dx::row_major,
                          L == transposed ? dx::row_major : dx::col_major>;

    // Padding by 16 bytes spreads the rows over the banks and keeps 16-byte copies possible.
    template <class V, int Ld>
    using Pad = cute::Int<Ld + (Ld * sizeof(V) % 32 == 0 ? 16 / int(sizeof(V)) : 0)>;
    static __host__ __device__ constexpr auto layout_a() {
        if constexpr (L == suggested) return Blas::suggest_layout_smem_a();
        else return Blas::get_layout_smem_a(Pad<In, L == padded ? K : M>());
    }
    static __host__ __device__ constexpr auto layout_b() {
        if constexpr (L == suggested) return Blas::suggest_layout_smem_b();
        else return Blas::get_layout_smem_b(Pad<In, L == padded ? K : N>());
    }
    static __host__ __device__ constexpr auto layout_c() {
        return Blas::get_layout_smem_c(Pad<Out, T::fma ? M : N>());
    }

    // Packed odd-sized problems do not all start on a 16-byte boundary.
    static constexpr unsigned align_a = std::gcd(16, M * K * sizeof(In));
    static constexpr unsigned align_b = std::gcd(16, K * N * sizeof(In));
    static constexpr unsigned align_c = std::gcd(16, M * N * sizeof(Out));
    static constexpr size_t m = M, n = N, k = K;
    static constexpr int threads = Threads;
};

// "tile" asks for only one resident block: otherwise ptxas spills inside the loop to gain occupancy.
template <class G, Suite S, Store St>
__global__ void __launch_bounds__(G::threads, S == tile ? 1 : 0)
kernel(const typename G::In* a, const typename G::In* b, typename G::Out* c, int repeats) {
    using Blas = typename G::Blas;
    using Global = typename G::Global;
    using Out = typename G::Out;
    extern __shared__ __align__(128) char smem[];

    auto ga = dx::make_tensor(a + blockIdx.x * G::m * G::k, Global::get_layout_gmem_a());
    auto gb = dx::make_tensor(b + blockIdx.x * G::k * G::n, Global::get_layout_gmem_b());
    auto gc = dx::make_tensor(c + blockIdx.x * G::m * G::n, Global::get_layout_gmem_c());
    auto [pa, pb] = dx::slice_shared_memory_ab<Blas>(smem, G::layout_a(), G::layout_b());
    auto sa = dx::make_tensor(pa, G::layout_a());
    auto sb = dx::make_tensor(pb, G::layout_b());
    dx::copy<Blas, G::align_a>(ga, sa);
    dx::copy<Blas, G::align_b>(gb, sb);
    dx::copy_wait();

    auto part = Blas::suggest_partitioner();
    auto acc = part.make_accumulator_fragment();
    dx::clear(acc);
    if constexpr (S == tile) {
#pragma unroll 1
        for (int r = 0; r < repeats; ++r) {
            Blas().execute(sa, sb, acc);
            __syncthreads();  // keeps the shared loads inside the loop
        }
    } else {
        Blas().execute(sa, sb, acc);
    }

    auto out = dx::make_fragment_like<Out>(acc);
    dx::transform(acc, out, [](auto x) { return Out(x); });
    if constexpr (St == direct) {
        dx::copy_fragment<G::align_c>(out, gc, part);
    } else {
        auto sc = dx::make_tensor(reinterpret_cast<Out*>(smem), G::layout_c());  // reuses A and B
        __syncthreads();
        dx::copy_fragment<G::align_c>(out, sc, part);
        __syncthreads();
        dx::copy<Blas, G::align_c>(sc, gc);
    }
}

// One way to run one case. `bench/src/peers/cublasdx.rs` mirrors this struct.
struct Variant {
    const char* suite;
    const char* types;
    const char* smem;
    int m, n, k, threads, staged, c_row_major;
    int blocks_per_sm;  // 0 if the kernel could not be prepared
    int (*launch)(const void* a, const void* b, void* c, int repeats, unsigned blocks, void* stream);
};
static std::vector<Variant> variants;

template <class G, Store St>
size_t shared_bytes() {
    size_t operands = dx::get_shared_storage_size_ab<typename G::Blas>(G::layout_a(), G::layout_b());
    return St == staged ? std::max(operands, dx::cosize(G::layout_c()) * sizeof(typename G::Out)) : operands;
}

template <class G, Suite S, Store St>
int launch(const void* a, const void* b, void* c, int repeats, unsigned blocks, void* stream) {
    using In = typename G::In;
    kernel<G, S, St><<<blocks, G::threads, shared_bytes<G, St>(), cudaStream_t(stream)>>>(
        (const In*)a, (const In*)b, (typename G::Out*)c, repeats);
    return cudaGetLastError();
}

template <Suite S, class T, int M, int N, int K, int Threads, Smem L, Store St>
void variant(const char* types) {
    using G = Gemm<T, M, N, K, Threads, L>;
    auto entry = kernel<G, S, St>;
    const size_t bytes = shared_bytes<G, St>();
    int resident = 0;
    if (cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes) == cudaSuccess)
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, entry, Threads, bytes);
    const char* names[] = {"suggested", "padded", "transposed"};
    variants.push_back({S == tile ? "tile" : "batched", types, names[L], M, N, K, Threads, St == staged, !T::fma,
                        resident, launch<G, S, St>});
}

template <Suite S, class T, int M, int N, int K, int Threads>
void row(const char* types) {
    variant<S, T, M, N, K, Threads, suggested, direct>(types);
    constexpr Smem better = T::fma && K % 8 == 0 ? padded : suggested;  // an odd K needs no padding
    if constexpr (better != suggested) variant<S, T, M, N, K, Threads, better, direct>(types);
    if constexpr (S == batched) variant<S, T, M, N, K, Threads, better, staged>(types);
    if constexpr (T::fma && K >= 32) variant<S, T, M, N, K, Threads, transposed, S == tile ? direct : staged>(types);
}

template <Suite S, class T, int M, int N, int K, int... Threads>
void rows(const char* types) { (row<S, T, M, N, K, Threads>(types), ...); }
#define CASE(suite, types, ...) rows<suite, types, __VA_ARGS__>(#types)  // m, n, k, block sizes

extern "C" __attribute__((visibility("default"))) const Variant* peer_variants(size_t* count) {
    variants.clear();
#if PART == 1
    CASE(tile, f16_f32, 64, 64, 64, 64, 128);
    CASE(tile, f16_f32, 128, 128, 64, 128, 256);
    CASE(tile, bf16_f32, 128, 128, 64, 128, 256);
    CASE(tile, tf32_f32, 64, 64, 32, 64, 128);
    CASE(tile, e4m3_f32, 128, 128, 64, 128, 256);
    CASE(tile, i8_i32, 128, 128, 64, 128, 256);
#elif PART == 2
    CASE(tile, f32, 64, 64, 32, 64, 128);
    CASE(tile, f64, 64, 64, 32, 128, 256);
    CASE(tile, c32, 32, 32, 32, 64, 128);
    CASE(tile, c64, 32, 32, 32, 64, 128);
#elif PART == 3
    CASE(batched, f16, 16, 16, 16, 32, 64);
    CASE(batched, f16, 32, 32, 32, 64, 128);
    CASE(batched, f16, 64, 64, 64, 128, 256);
    CASE(batched, f16, 128, 128, 128, 128, 256);
    CASE(batched, c64, 16, 16, 16, 32, 64);
#elif PART == 4
    CASE(batched, f32, 8, 8, 8, 32, 64);
    CASE(batched, f32, 16, 16, 16, 32, 64);
    CASE(batched, f32, 32, 32, 32, 64, 128);
    CASE(batched, f32, 17, 19, 23, 32, 64);
#elif PART == 5
    CASE(batched, f64, 8, 8, 8, 32, 64);
    CASE(batched, f64, 16, 16, 16, 32, 64);
    CASE(batched, f64, 32, 32, 32, 64, 128);
    CASE(batched, f64, 64, 64, 64, 128, 256);
    CASE(batched, f64, 9, 9, 9, 32, 64);
    CASE(batched, f64, 56, 9, 56, 128, 256);
#elif PART == 6
    CASE(batched, f32, 64, 64, 64, 128, 256);
#else
#error "define PART as 1 to 6"
#endif
    *count = variants.size();
    return variants.data();
}
