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
#define MASKED(name) _mm512_##name##_ps
#define PI_PARTS 3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7
enum { MANTISSA = 23, LEAST_EXPONENT = -87, EXP_TERMS = 7, LOG_TERMS = 8, SINE_TERMS = 7 };
#else
typedef double real;
typedef uint64_t word;
#define real_sqrt __builtin_sqrt
#define real_log log
#define real_sin sin
#define real_cos cos
#define MASKED(name) _mm512_##name##_pd
#define PI_PARTS 3.14159265346825122834, 1.21542010130123844986e-10, 0
enum { MANTISSA = 52, LEAST_EXPONENT = -708, EXP_TERMS = 13, LOG_TERMS = 17, SINE_TERMS = 11 };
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
#if HAS_MASKS
    return (vector)MASKED(maskz_loadu)((1u << n) - 1, from);
#else
    vector x = {0};
    UNROLLED
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < n)
            x[lane] = from[lane];
    return x;
#endif
}

INLINE void store(real *to, count n, vector x)
{
    if (n >= LANES) {
        *(unaligned *)to = x;
        return;
    }
#if HAS_MASKS
    MASKED(mask_storeu)(to, (1u << n) - 1, x);
#else
    UNROLLED
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < n)
            to[lane] = x[lane];
#endif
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
#if HAS_MASKS
    return MASKED(reduce_add)(x);
#else
    real sum = 0;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        sum += x[lane];
    return sum;
#endif
}

/* Return exp x − offset for x ≤ 80. With the offset 1 it keeps its digits near zero. */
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

/* Return log(1 + t) for t in [−½, 1], as 2·artanh(t / (2 + t)). */
INLINE vector log_one_plus(vector t)
{
    vector u = t / (2 + t), square = u * u, series = {0};
    UNROLLED
    for (int k = LOG_TERMS - 1; k >= 0; k--)
        series = series * square + (real)(2.0 / (2 * k + 1));
    return series * u;
}

/* Return log(1 + t) for any finite t > −1. */
INLINE vector log_of_sum(vector t)
{
    /* 1 + t = 2ⁿ·m. Below the shifter's own bits, the exponent's bits read as a number. */
    const real shifter = (word)1 << MANTISSA;
    const bits y = (bits)(1 + t), one = (bits)splat(1);
    vector n = (vector)(y >> MANTISSA | (bits)splat(shifter))
               - (vector)(one >> MANTISSA | (bits)splat(shifter));
    vector m = (vector)((y & (((word)1 << MANTISSA) - 1)) | one);
    bits is_small = (bits)(magnitude(t) < (real)0.5);
    return log_one_plus(WHERE(is_small, t, m - 1))
           + WHERE(is_small, splat(0), n * (real)0.69314718055994530942);
}

enum { LARGEST_ANGLE = 4096 };

/* Write sin x and cos x, for |x| up to LARGEST_ANGLE. */
INLINE void sine_and_cosine(vector x, vector *sine, vector *cosine)
{
    /* x = n·π + r, as in exp_minus. The lowest bit of n gives both signs. */
    const real shifter = 1.5 * ((word)1 << MANTISSA), pi[] = {PI_PARTS};
    vector shifted = x * (real)0.31830988618379067154 + shifter, n = shifted - shifter;
    vector r = x - n * pi[0] - n * pi[1] - n * pi[2], odd = splat(1), even = splat(1);
    UNROLLED
    for (int k = 2 * SINE_TERMS; k > 0; k -= 2) {
        odd = 1 - odd * (r * r * (real)(1.0 / (k * (k + 1))));
        even = 1 - even * (r * r * (real)(1.0 / (k * (k - 1))));
    }
    bits sign = (bits)shifted << (8 * REAL_BYTES - 1);
    *sine = (vector)((bits)(r * odd) ^ sign), *cosine = (vector)((bits)even ^ sign);
}
