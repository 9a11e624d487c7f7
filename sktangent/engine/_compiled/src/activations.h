/* Activations with their first two derivatives. */

enum { TANH, LOGISTIC, RAMP, SOFTPLUS, SILU }; /* as ACTIVATIONS in _steps/_compiled.py */

typedef struct {
    vector value, slope, curvature;
} Jet;

INLINE Jet jet_of(int kind, vector z)
{
    if (kind == RAMP)
        return (Jet){positive_part(z), WHERE(z > 0, splat(1), splat(0)), splat(0)};
    if (kind == TANH) {
        vector t = exp_minus(-2 * magnitude(z), 1);
        vector a = with_sign(t / (2 + t), z), slope = 1 - a * a;
        return (Jet){a, slope, -2 * a * slope};
    }
    /* The logistic s, and 1 − s without a cancellation. */
    vector t = exp_minus(-magnitude(z), 0), larger = 1 / (1 + t), smaller = t * larger;
    vector s = WHERE(z < 0, smaller, larger), rest = WHERE(z < 0, larger, smaller);
    if (kind == LOGISTIC)
        return (Jet){s, s * rest, s * rest * (rest - s)};
    if (kind == SOFTPLUS)
        return (Jet){positive_part(z) + log_one_plus(t), s, s * rest};
    vector a = z * s;
    return (Jet){a, s + a * rest, rest * (2 * s + a * (rest - s))};
}

INLINE void activate_as(int kind, const Call *call, Span span)
{
    const real *z = ARRAY(0);
    real *value = ARRAY(1), *slope = ARRAY(2), *curvature = ARRAY(3);
    FOR_VECTORS(span, {
        Jet jet = jet_of(kind, load(z + i, n));
        store(value + i, n, jet.value);
        store(slope + i, n, jet.slope);
        if (curvature)
            store(curvature + i, n, jet.curvature);
    });
}

/* (z, σ, σ′, optional σ″), all flat; the kind. */
static void activate(const Call *call, Share share)
{
    Span span = span_of(share, call->operands[0].size, LANES);
    switch ((int)call->numbers[0]) {
    case TANH: activate_as(TANH, call, span); break;
    case LOGISTIC: activate_as(LOGISTIC, call, span); break;
    case RAMP: activate_as(RAMP, call, span); break;
    case SOFTPLUS: activate_as(SOFTPLUS, call, span); break;
    case SILU: activate_as(SILU, call, span); break;
    }
}

/* The arrays of `activate`; the width of a row, and where its linear units and its
   sines end. It leaves the other units as they are. */
static void blend(const Call *call, Share share)
{
    const real *z = ARRAY(0);
    real *value = ARRAY(1), *slope = ARRAY(2), *curvature = ARRAY(3);
    count width = call->numbers[0], linear = call->numbers[1], end = call->numbers[2];
    Span rows = span_of(share, call->operands[0].size / width, 1);
    for (count at = rows.begin * width; at < rows.end * width; at += width) {
        Span lines = {at, at + least(linear, width)}, sines = {lines.end, at + least(end, width)};
        FOR_VECTORS(lines, {
            store(value + i, n, load(z + i, n));
            store(slope + i, n, splat(1));
            if (curvature)
                store(curvature + i, n, splat(0));
        });
        FOR_VECTORS(sines, {
            vector x = load(z + i, n), sine, cosine;
            sine_and_cosine(x, &sine, &cosine);
            if (sum_of(magnitude(x)) > LARGEST_ANGLE)
                for (int lane = 0; lane < LANES; lane++)
                    sine[lane] = real_sin(x[lane]), cosine[lane] = real_cos(x[lane]);
            store(value + i, n, sine);
            store(slope + i, n, cosine);
            if (curvature)
                store(curvature + i, n, -sine);
        });
    }
}

/* (σ′, a stack, σ′ times each of the stack; optional σ″, and the stacks v and w).
   With the last three, the first of the result gains σ″·Σ v·w. */
static void apply_slope(const Call *call, Share share)
{
    const real *slope = ARRAY(0), *in = ARRAY(1), *curvature = ARRAY(3);
    const real *v = ARRAY(4), *w = ARRAY(5);
    real *out = ARRAY(2);
    count size = call->operands[0].size, stack = call->operands[1].size;
    count tangents = call->operands[4].size;
    Span span = span_of(share, size, LANES);
    /* In blocks, so that few streams are open at a time and σ′ stays in the cache. */
    for (count begin = span.begin; begin < span.end; begin += 512) {
        Span block = {begin, least(begin + 512, span.end)};
        for (count at = 0; at < stack; at += size)
            FOR_VECTORS(block, store(out + at + i, n, load(slope + i, n) * load(in + at + i, n)););
        for (count at = 0; at < tangents; at += size)
            FOR_VECTORS(block, {
                vector both = load(v + at + i, n) * load(w + at + i, n);
                store(out + i, n, load(out + i, n) + load(curvature + i, n) * both);
            });
    }
}

/* Write exp(z − max z) for some rows of m logits. */
static void exponentials(const real *z, real *p, count m, Span rows)
{
    for (count at = rows.begin * m; at < rows.end * m; at += m) {
        real most = z[at];
        for (count j = 1; j < m; j++)
            most = z[at + j] > most ? z[at + j] : most;
        for (count j = 0; j < m; j++)
            p[at + j] = z[at + j] - most;
    }
    Span span = {rows.begin * m, rows.end * m};
    FOR_VECTORS(span, store(p + i, n, exp_minus(load(p + i, n), 0)););
}

/* (z, p), each (n, m). */
static void softmax(const Call *call, Share share)
{
    count m = call->operands[0].shape[1];
    Span rows = span_of(share, call->operands[0].shape[0], 1);
    exponentials(ARRAY(0), ARRAY(1), m, rows);
    for (real *p = ARRAY(1) + rows.begin * m; p < ARRAY(1) + rows.end * m; p += m) {
        real total = 0;
        for (count j = 0; j < m; j++)
            total += p[j];
        real inverse = 1 / total;
        for (count j = 0; j < m; j++)
            p[j] *= inverse;
    }
}
