/* What real programs do to a preloaded BLAS. `cargo xtask netlib` links it with netlib's BLAS and LAPACK: as a program,
 * as a module for open_locally.c, and as such a module with 64-bit integers. Its arguments are a case and a size.
 * Small whole numbers keep the products exact. */
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(2)
#define EACH(i, j, n) for (Int j = 0; j < n; j++) for (Int i = 0; i < n; i++)

#ifdef WIDE
typedef long Int;
#else
typedef int Int;
#endif
typedef const Int *I;
typedef const char *Flag;
typedef const double *In;

void dgemm_(Flag, Flag, I, I, I, In, In, I, In, I, In, double *, I);
void cblas_dgemm(int, int, int, Int, Int, Int, double, In, Int, In, Int, double, double *, Int);
void dsyrk_(Flag, Flag, I, I, In, In, I, In, double *, I);
void dtrmm_(Flag, Flag, Flag, Flag, I, I, In, In, I, double *, I);
void dtrtri_(Flag, Flag, I, double *, I, Int *, size_t, size_t);
void dpotrf_(Flag, I, double *, I, Int *, size_t);
void dpotrs_(Flag, I, I, In, I, double *, I, Int *, size_t);
void dposv_(Flag, I, I, double *, I, double *, I, Int *, size_t);
void dgetrf_(I, I, double *, I, Int *, Int *);
void dgetrs_(Flag, I, I, In, I, I, double *, I, Int *);
void dgesv_(I, I, double *, I, Int *, double *, I, Int *);

static const double one = 1;
static const Int single = 1;

static char refusal[32];
void xerbla_(const char *name, I position, size_t length) {
    snprintf(refusal, sizeof refusal, "%.*s %d", (int)(length < 6 ? length : 6), name, (int)*position);
}

static double *random_matrix(Int rows, Int cols) {
    double *values = malloc(sizeof(double) * rows * cols);
    for (Int i = 0; i < rows * cols; i++) values[i] = rand() % 7 - 3;
    return values;
}

/* Adds `scale` times the product of a square matrix, or of its transpose, and a vector to `sum`. */
static void add_product(Int n, double scale, In matrix, Int ld, int is_transposed, In vector, double *sum) {
    EACH(i, j, n) sum[is_transposed ? j : i] += scale * matrix[i + j * ld] * vector[is_transposed ? i : j];
}

/* C = A B + C by either name, checked on a random vector. */
static void multiplies_by(Int n, int is_cblas) {
    const Int ld = n + 1;
    double *a = random_matrix(ld, n), *b = random_matrix(ld, n), *c = random_matrix(ld, n), *x = random_matrix(n, 1);
    double *bx = calloc(n, sizeof(double)), *difference = calloc(n, sizeof(double));
    for (Int i = 0; i < n; i++) x[i] += 4;
    add_product(n, 1, b, ld, 0, x, bx);
    add_product(n, 1, a, ld, 0, bx, difference);
    add_product(n, 1, c, ld, 0, x, difference);
    if (is_cblas) cblas_dgemm(102, 111, 111, n, n, n, 1, a, ld, b, ld, 1, c, ld);
    else dgemm_("N", "N", &n, &n, &n, &one, a, &ld, b, &ld, &one, c, &ld);
    add_product(n, -1, c, ld, 0, x, difference);
    for (Int i = 0; i < n; i++) CHECK(difference[i] == 0);
    free(a), free(b), free(c), free(x), free(bx), free(difference);
}

static void product(Int n) { multiplies_by(n, 0); }

static void check_solution(Int n, In a, Int ld, int is_transposed, In x, double *b) {
    double largest = 1;
    add_product(n, -1, a, ld, is_transposed, x, b);
    for (Int i = 0; i < n; i++) largest = fmax(largest, fabs(x[i]));
    for (Int i = 0; i < n; i++) CHECK(fabs(b[i]) < 1e-13 * n * largest);
}

/* Each triangle in turn. The other one and the row between the columns hold a value that must stay. */
static void cholesky(Int n) {
    const Int ld = n + 1;
    double *a = random_matrix(ld, n), *factor = random_matrix(ld, n), *x = random_matrix(n, 1);
    Int info = 99;
    EACH(i, j, n) if (i <= j) a[i + j * ld] = i < j ? a[j + i * ld] : 3 * n;
    for (int is_upper = 0; is_upper < 2; is_upper++) {
        double *b = random_matrix(n, 1);
        for (Int i = 0; i < ld * n; i++) factor[i] = 1234;
        EACH(i, j, n) if (is_upper ? i <= j : i >= j) factor[i + j * ld] = a[i + j * ld];
        memcpy(x, b, sizeof(double) * n);
        if (is_upper) {
            dpotrf_("U", &n, factor, &ld, &info, 1);
            CHECK(info == 0);
            info = 99;
            dpotrs_("u", &n, &single, factor, &ld, x, &n, &info, 1);
        } else {
            dposv_("L", &n, &single, factor, &ld, x, &n, &info, 1);
        }
        CHECK(info == 0);
        check_solution(n, a, ld, 0, x, b);
        EACH(i, j, n) CHECK(factor[n + j * ld] == 1234 && (factor[i + j * ld] == 1234) == (is_upper ? i > j : i < j));
    }
    /* An indefinite matrix is factored up to its bad step, and B stays. */
    a[2] = 1, a[2 + 2 * ld] = -1, x[0] = 5;
    dposv_("L", &n, &single, a, &ld, x, &n, &info, 1);
    CHECK(info == 3 && x[0] == 5 && fabs(a[0] * a[0] - 3 * n) < 1e-13 * n);
    CHECK(fabs(a[2] * a[0] - 1) < 1e-14 && a[2 + 2 * ld] <= -1);
}

static void solve(Int n) {
    const Int ld = n + 1;
    const size_t bytes = sizeof(double) * ld * n;
    double *a = random_matrix(ld, n), *factors = malloc(bytes), *x = malloc(sizeof(double) * n);
    Int *pivots = malloc(sizeof(Int) * n), info = 99;
    for (Int j = 0; j < n; j++) a[n + j * ld] = 1234;
    for (int is_transposed = 0; is_transposed < 2; is_transposed++) {
        double *b = random_matrix(n, 1);
        memcpy(factors, a, bytes), memcpy(x, b, sizeof(double) * n);
        if (is_transposed) {
            dgetrf_(&n, &n, factors, &ld, pivots, &info);
            CHECK(info == 0);
            info = 99;
            dgetrs_("T", &n, &single, factors, &ld, pivots, x, &n, &info);
        } else {
            dgesv_(&n, &single, factors, &ld, pivots, x, &n, &info);
        }
        CHECK(info == 0);
        check_solution(n, a, ld, is_transposed, x, b);
        for (Int j = 0; j < n; j++) CHECK(factors[n + j * ld] == 1234 && pivots[j] > j && pivots[j] <= n);
    }
    /* A singular matrix is factored, and B stays. */
    for (Int i = 0; i < n; i++) a[i + 2 * ld] = 0, x[i] = 5;
    dgesv_(&n, &single, a, &ld, pivots, x, &n, &info);
    CHECK(info == 3 && x[0] == 5 && x[n - 1] == 5);
    /* At the sizes for a GPU, dx forwards it, and netlib's would take long. */
    if (n < 100) cholesky(n);
}

/* Calls of that size start neither CUDA nor a thread. */
static void small(Int n) {
    char line[4096];
    product(n), multiplies_by(n, 1), solve(n), product(n), multiplies_by(n, 1);
    CHECK(!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) CHECK(strncmp(line, "Threads:", 8) || atoi(line + 8) == 1);
}

struct Shared { Int n; double *array; atomic_int is_done; };

static void *updates_lower(void *pointer) {
    struct Shared *shared = pointer;
    double *a = random_matrix(shared->n, 1);
    for (int call = 0; call < 20; call++) dsyrk_("L", "N", &shared->n, &single, &one, a, &shared->n, &one, shared->array, &shared->n);
    shared->is_done = 1;
    return NULL;
}

static void *factors_lower(void *pointer) {
    struct Shared *shared = pointer;
    Int ld = shared->n + 1, info;
    dpotrf_("L", &shared->n, shared->array + 1, &ld, &info, 1);
    CHECK(info == 0);
    return NULL;
}

static void *factors_lower_often(void *pointer) {
    struct Shared *shared = pointer;
    for (Int call = 0, n = shared->n, info; call < 20; call++) {
        EACH(i, j, n) if (i >= j) shared->array[i + j * n] = j + 1;
        dpotrf_("L", &n, shared->array, &n, &info, 1);
        CHECK(info == 0);
    }
    shared->is_done = 1;
    return NULL;
}

/* Counts in the upper corner while another thread works on the lower triangle. */
static void no_write_is_lost(Int n, void *(*works_on_lower)(void *)) {
    pthread_t other;
    struct Shared shared = {n, calloc(n * n, sizeof(double)), 0};
    volatile double *corner = shared.array + (n - 1) * n;
    CHECK(!pthread_create(&other, NULL, works_on_lower, &shared));
    for (double count = 0; !shared.is_done; usleep(20)) {
        CHECK(*corner == count);
        *corner = ++count;
    }
    CHECK(!pthread_join(other, NULL));
}

/* Each of two threads has one triangle of an array. */
static void triangles(Int n) {
    no_write_is_lost(n, updates_lower), no_write_is_lost(n, factors_lower_often);

    pthread_t other;
    struct Shared shared = {n, calloc(n * (n + 1), sizeof(double)), 0};
    /* The factor of min(i, j) + 1 is all ones. */
    Int ld = n + 1, info;
    EACH(i, j, n) shared.array[i + (i >= j) + j * ld] = (i < j ? i : j) + 1, shared.array[j + j * ld] = j + 1;
    CHECK(!pthread_create(&other, NULL, factors_lower, &shared));
    dpotrf_("U", &n, shared.array, &ld, &info, 1);
    CHECK(!pthread_join(other, NULL) && info == 0);
    for (Int i = 0; i < ld * n; i++) CHECK(shared.array[i] == 1);
}

static void infinity(Int n) {
    double *a = random_matrix(n, n), *b = random_matrix(n, 1), *expected = calloc(n, sizeof(double));
    EACH(i, j, n) expected[i] += i >= j ? a[i + j * n] * b[j] : 0;
    b[n - 1] = INFINITY;
    dtrmm_("L", "L", "N", "N", &n, &single, &one, a, &n, b, &n);
    for (Int i = 0; i < n - 1; i++) CHECK(b[i] == expected[i]);
    CHECK(!isfinite(b[n - 1]));
}

/* This file's own handler hears of each, whether or not dx has the routine. */
static void bad_arguments(Int n) {
    double *a = random_matrix(n, n);
    Int too_short = n - 1, pivot, info;
    dtrtri_("L", "N", &n, a, &too_short, &info, 1, 1);
    CHECK(info == -5 && !strcmp(refusal, "DTRTRI 5"));
    dpotrs_("X", &n, &single, a, &n, a, &n, &info, 1);
    CHECK(info == -1 && !strcmp(refusal, "DPOTRS 1"));
    dposv_("U", &n, &single, a, &n, a, &too_short, &info, 1);
    CHECK(info == -7 && !strcmp(refusal, "DPOSV  7"));
    dpotrf_("L", &n, a, &too_short, &info, 1);
    CHECK(info == -4 && !strcmp(refusal, "DPOTRF 4"));
    dgemm_("N", "N", &n, &n, &n, &one, a, &n, a, &too_short, &one, a, &n);
    CHECK(!strcmp(refusal, "DGEMM  10"));
    dgetrf_(&n, &n, a, &too_short, &pivot, &info);
    CHECK(info == -4 && !strcmp(refusal, "DGETRF 4"));
    dgetrs_("X", &n, &single, a, &n, &pivot, a, &n, &info);
    CHECK(info == -1 && !strcmp(refusal, "DGETRS 1"));
    dgesv_(&n, &single, a, &n, &pivot, a, &too_short, &info);
    CHECK(info == -7 && !strcmp(refusal, "DGESV  7"));
}

static void forks(Int n) {
    int status;
    product(n);
    if (!fork()) alarm(60), product(n), product(n), exit(0);
    CHECK(wait(&status) > 0 && status == 0);
    product(n);
}

/* A shell runs its first commands in children, and turns into its last one. */
static void execs(Int n) {
    if (!fork()) product(n), exit(0);
    CHECK(wait(NULL) > 0);
    CHECK(!execl("/proc/self/exe", "program", "nothing", "0", NULL));
}

#ifdef EAGER
static void *multiplies(void *result) { return product(8), result; }

/* The loader's lock is held while this waits. */
__attribute__((constructor)) static void at_load(void) {
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, multiplies, NULL) && !pthread_join(other, NULL));
}
#endif

static void opens_eager_module(Int seconds) {
    alarm(seconds);
    CHECK(dlopen("eager_module.so", RTLD_NOW));
}

#ifdef WIDE
/* Cut to 32 bits, the leading dimension would be too short, and the size would be 1. */
static void wide(Int n) {
    const Int ld = 1L << 32, negative = 1 - ld;
    double a = 2, c = 1;
    product(n), multiplies_by(n, 1), solve(n);
    cblas_dgemm(102, 111, 111, 1, 1, 1, 1, &a, ld, &a, ld, 1, &c, ld);
    dgemm_("N", "N", &single, &single, &single, &one, &a, &ld, &a, &ld, &one, &c, &ld);
    dgemm_("N", "N", &negative, &single, &single, &one, &a, &single, &a, &single, &one, &c, &single);
    CHECK(c == 9 && !strcmp(refusal, "DGEMM  3"));
}
#endif

#define DRIVER(name, Parameters) ((int (*) Parameters)dlsym(driver, name))

/* As another library would, takes the GPU's memory but for `left` bytes. */
static void take_memory(size_t left) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
    size_t spared = 0, address;
    CHECK(driver && !DRIVER("cuInit", (int))(0) && !DRIVER("cuDevicePrimaryCtxRetain", (void **, int))(&context, 0));
    CHECK(!DRIVER("cuCtxSetCurrent", (void *))(context));
    CHECK(!left || !DRIVER("cuMemAlloc_v2", (size_t *, size_t))(&spared, left));
    for (size_t bytes = 1UL << 36; bytes >= 1 << 20;)
        if (DRIVER("cuMemAlloc_v2", (size_t *, size_t))(&address, bytes)) bytes /= 2;
    CHECK(!left || !DRIVER("cuMemFree_v2", (size_t))(spared));
}

static void crowded(Int n) { product(200), take_memory(128 << 20), product(n); }
static void full(Int n) { product(8), take_memory(0), product(n); }
static void full_for_lu(Int n) { product(500), take_memory(0), solve(n); }
static void full_from_the_start(Int n) { take_memory(64 << 20), product(n); }

#define CASE(function) if (!strcmp(name, #function)) return function(size)

void run(const char *name, int size) {
    CASE(product); CASE(solve); CASE(small); CASE(triangles); CASE(infinity); CASE(bad_arguments); CASE(forks);
    CASE(crowded); CASE(full); CASE(full_for_lu); CASE(full_from_the_start); CASE(execs); CASE(opens_eager_module);
#ifdef WIDE
    CASE(wide);
#endif
    CHECK(!strcmp(name, "nothing"));
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    run(arguments[1], atoi(arguments[2]));
    return 0;
}
