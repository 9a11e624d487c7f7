/* Vectors of reals, in the notation of GCC and Clang, and their elementary functions.
   Every function passes NaN on. */

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 20")

#if REAL_BYTES == 4
typedef float real;
typedef uint32_t word;
#define real_sqrt __builtin_sqrtf
#define real_log logf
#define real_sin sinf
#define real_cos cosf
enum { MANTISSA = 23, LEAST_EXPONENT = -87, EXP_TERMS = 7, LOG_TERMS = 8 };
#else
typedef double real;
typedef uint64_t word;
#define real_sqrt __builtin_sqrt
#define real_log log
#define real_sin sin
#define real_cos cos
enum { MANTISSA = 52, LEAST_EXPONENT = -708, EXP_TERMS = 13, LOG_TERMS = 17 };
#endif

enum { LANES = VECTOR_BYTES / REAL_BYTES };
typedef real vector __attribute__((vector_size(VECTOR_BYTES)));
typedef word bits __attribute__((vector_size(VECTOR_BYTES)));
typedef vector unaligned __attribute__((aligned(REAL_BYTES), may_alias));

#define ARRAY(i) ((real *)call->operands[i].data)

/* Run a block for each vector of a span. It sees its start `i` and its length `n`. */
#define FOR_VECTORS(span, ...)                                                         \
    do {                                                                               \
        count i = (span).begin;                                                        \
        const count end_ = (span).end;                                                 \
        for (; i + LANES <= end_; i += LANES) {                                        \
            const count n = LANES;                                                     \
            __VA_ARGS__                                                                \
        }                                                                              \
        if (i < end_) {                                                                \
            const count n = (end_ - i) % LANES;                                        \
            __VA_ARGS__                                                                \
        }                                                                              \
    } while (0)

INLINE vector splat(real x) { return x - (vector){0}; }

/* Read up to LANES numbers; the other lanes are zero. */
INLINE vector load(const real *from, count n)
{
    if (n >= LANES)
        return *(const unaligned *)from;
    vector x = {0};
    UNROLLED
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < n)
            x[lane] = from[lane];
    return x;
}

INLINE void store(real *to, count n, vector x)
{
    if (n >= LANES) {
        *(unaligned *)to = x;
        return;
    }
    UNROLLED
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < n)
            to[lane] = x[lane];
}

#define WHERE(test, a, b)                                                              \
    ((vector)(((bits)(test) & (bits)(a)) | (~(bits)(test) & (bits)(b))))

INLINE vector magnitude(vector x) { return (vector)((bits)x & ~(bits)splat(-0.0)); }

INLINE vector with_sign(vector size, vector sign)
{
    return (vector)((bits)magnitude(size) | ((bits)sign & (bits)splat(-0.0)));
}

INLINE vector positive_part(vector x) { return WHERE(x < 0, splat(0), x); }

INLINE vector root(vector x)
{
    vector result;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        result[lane] = real_sqrt(x[lane]);
    return result;
}

INLINE real sum_of(vector x)
{
    real sum = 0;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        sum += x[lane];
    return sum;
}

/* Return exp x − offset for x ≤ 0. With the offset 1 it keeps its digits near zero. */
INLINE vector exp_minus(vector x, real offset)
{
    /* x = n·log 2 + r. Adding the shifter rounds n into the low bits, and the first
       part of log 2 is short enough for an exact product with n. */
    const real shifter = 1.5 * ((word)1 << MANTISSA);
    bits underflows = (bits)(x < (real)LEAST_EXPONENT);
    x = WHERE(underflows, splat(0), x);
    vector shifted = x * (real)1.4426950408889634 + shifter, n = shifted - shifter;
    vector r = x - n * (real)0.693359375 + n * (real)2.1219444005469058277e-4;
    double factor = 1;
    UNROLLED
    for (int k = 2; k <= EXP_TERMS; k++)
        factor /= k;
    vector series = splat(factor);
    UNROLLED
    for (int k = EXP_TERMS; k > 2; k--)
        series = series * r + (real)(factor *= k);
    vector power = (vector)((((bits)shifted << MANTISSA) + (bits)splat(1)) & ~underflows);
    return power * (series * (r * r) + r) + (power - offset);
}

/* Return log(1 + t) for t in [0, 1], as 2·artanh(t / (2 + t)). */
INLINE vector log_one_plus(vector t)
{
    vector u = t / (2 + t), square = u * u, series = {0};
    UNROLLED
    for (int k = LOG_TERMS - 1; k >= 0; k--)
        series = series * square + (real)(2.0 / (2 * k + 1));
    return series * u;
}
