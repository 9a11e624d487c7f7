/* Losses and norms. The last two operands of each are a factor, which multiplies the
   first number, and the total that it adds its value to. Weights are optional. */

enum { SQUARED, ABSOLUTE, BERNOULLI, PINBALL }; /* as ELEMENTWISE in _seeds.py */

#define DOUBLE(i) (*(double *)call->operands[i].data)

/* (z, optional y, weights, e), all flat; the second number is the kind. After the factor
   and the total come a pinball loss's levels. */
static void elementwise_loss(const Call *call, Share share)
{
    const real *logits = ARRAY(0), *targets = ARRAY(1), *weights = ARRAY(2);
    real *e = ARRAY(3), factor = call->numbers[0] * DOUBLE(4), ones[LANES];
    const int kind = call->numbers[1];
    count size = call->operands[0].size;
    store(ones, LANES, splat(1));
    /* In blocks, so that a long sum keeps its digits. */
    for (count begin = 0; begin < size; begin += 64 * LANES) {
        Span block = {begin, least(begin + 64 * LANES, size)};
        vector sum = {0};
        FOR_VECTORS(block, {
            vector z = load(logits + i, n), y = targets ? load(targets + i, n) : splat(0);
            vector weight = factor * load(weights ? weights + i : ones, n);
            vector residual = z - y, error;
            if (kind == SQUARED) {
                error = weight * residual;
                sum += error * residual * (real)0.5;
            } else if (kind == ABSOLUTE) {
                vector sign = with_sign(splat(1), residual);
                error = weight * WHERE(magnitude(residual) > 0, sign, residual);
                sum += error * residual;
            } else if (kind == PINBALL) {
                vector above = WHERE(residual > 0, splat(1), splat(0));
                error = weight * (above - load(ARRAY(6) + i, n));
                sum += error * residual;
            } else {
                Jet softplus = jet_of(SOFTPLUS, z);
                error = weight * (softplus.slope - y);
                sum += weight * (softplus.value - y * z);
            }
            store(e + i, n, error);
        });
        DOUBLE(5) += sum_of(sum);
    }
}

/* (z, y, weights, e), each (n, m). */
static void categorical_loss(const Call *call, Share share)
{
    const real *z = ARRAY(0), *y = ARRAY(1), *weights = ARRAY(2);
    real *e = ARRAY(3), factor = call->numbers[0] * DOUBLE(4);
    count n = call->operands[0].shape[0], m = call->operands[0].shape[1];
    double value = 0;
    exponentials(z, e, m, (Span){0, n});
    for (count at = 0; at < n * m; at += m) {
        real total = 0, most = z[at], loss = 0;
        for (count j = at; j < at + m; j++)
            total += e[j], most = z[j] > most ? z[j] : most;
        real inverse = 1 / total, log_total = real_log(total);
        for (count j = at; j < at + m; j++) {
            real weight = weights ? factor * weights[j] : factor;
            loss += weight * y[j] * (log_total - (z[j] - most));
            e[j] = weight * (e[j] * inverse - y[j]);
        }
        value += loss;
    }
    DOUBLE(5) += value;
}

/* One tangent u of one row's logits, with what belongs to it. */
typedef struct {
    const real *p, *u, *targets, *weights;
    real *e, *w, factor;
    count m, stride;
} Pair;

INLINE real weight_of(Pair a, count at) { return a.weights ? a.factor * a.weights[at] : a.factor; }

INLINE real logistic_norm(Pair a, int is_fisher)
{
    real total = 0;
    for (count j = 0, at = 0; j < a.m; j++, at += a.stride) {
        real slope = a.p[j] * (1 - a.p[j]), bend = 1 - 2 * a.p[j], u = a.u[at];
        real residual = slope * u - (a.targets ? a.targets[at] : 0);
        real weighted = residual * weight_of(a, at);
        real energy = weighted * (is_fisher ? u : residual) / 2;
        a.w[at] = is_fisher ? weighted : slope * weighted;
        a.e[j] += bend * (is_fisher ? energy : u * a.w[at]);
        total += energy;
    }
    return total;
}

INLINE real softmax_norm(Pair a, int is_fisher)
{
    real mean = 0, total = 0, mean_signal = 0, mean_both = 0;
    for (count j = 0; j < a.m; j++)
        mean += a.p[j] * a.u[j * a.stride];
    for (count j = 0, at = 0; j < a.m; j++, at += a.stride) {
        real centred = a.u[at] - mean;
        real residual = a.p[j] * centred - (a.targets ? a.targets[at] : 0);
        a.w[at] = residual * weight_of(a, at);
        real energy = a.w[at] * (is_fisher ? centred : residual) / 2;
        total += energy;
        if (is_fisher)
            a.e[j] += energy;
        else
            mean_signal += a.p[j] * a.w[at];
    }
    for (count j = 0, at = 0; !is_fisher && j < a.m; j++, at += a.stride) {
        a.w[at] = a.p[j] * (a.w[at] - mean_signal);
        real both = (a.u[at] - mean) * a.w[at];
        a.e[j] += both, mean_both += both;
    }
    for (count j = 0; j < a.m; j++)
        a.e[j] -= a.p[j] * (is_fisher ? total : mean_both);
    return total;
}

/* (the link's value p, u, optional targets, weights, e, w). p and e are (n, m), and the
   others (n, k, m) with equal strides. The second and third numbers tell whether the
   link is a softmax, and whether the norm is Fisher's. */
static void linked_norm(const Call *call, Share share)
{
    const count *shape = call->operands[1].shape, *strides = call->operands[1].strides;
    const int is_softmax = call->numbers[1], is_fisher = call->numbers[2];
    const real factor = call->numbers[0] * DOUBLE(6);
    double value = 0;
    for (count i = 0; i < shape[0]; i++)
        for (count k = 0; k < shape[1]; k++) {
            count at = i * strides[0] + k * strides[1], m = shape[2];
            Pair a = {ARRAY(0) + i * m, ARRAY(1) + at, ARRAY(2) ? ARRAY(2) + at : NULL,
                      ARRAY(3) ? ARRAY(3) + at : NULL, ARRAY(4) + i * m, ARRAY(5) + at,
                      factor, m, strides[2]};
            value += !is_softmax ? logistic_norm(a, is_fisher)
                     : is_fisher ? softmax_norm(a, 1)
                                 : softmax_norm(a, 0);
        }
    DOUBLE(7) += value;
}
