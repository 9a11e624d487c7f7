/* Adam and the heavy ball, each in one pass over the parameters. */

INLINE vector flushed(vector x, real limit) { return WHERE(magnitude(x) < limit, splat(0), x); }

/* (θ, gradient, first moment, Adam's second moment or none; each pass's rate; the steps
   taken and the steps between flushes). The numbers are λ, β₁, β₂, ε, and
   the size below which a flush makes zeros. */
static void update(const Call *call, Share share)
{
    real *theta = ARRAY(0), *first = ARRAY(2), *second = ARRAY(3);
    const real *gradient = ARRAY(1);
    const double *numbers = call->numbers;
    const real alpha = numbers[0], beta_1 = numbers[1], beta_2 = numbers[2];
    const double given = ((double *)call->operands[4].data)[share.pass];
    const count *clock = call->operands[5].data, step = clock[0] + share.pass + 1;
    Span span = span_of(share, call->operands[0].size, LANES);
    if (second) {
        double mean = (1 - numbers[1]) / (1 - pow(numbers[1], step));
        double spread = sqrt((1 - numbers[2]) / (1 - pow(numbers[2], step)));
        const real rate = given * mean / spread, epsilon = numbers[3] / spread;
        FOR_VECTORS(span, {
            vector x = load(theta + i, n), g = load(gradient + i, n) + alpha * x;
            vector m = beta_1 * load(first + i, n) + g;
            vector s = beta_2 * load(second + i, n) + g * g;
            store(first + i, n, m);
            store(second + i, n, s);
            store(theta + i, n, x - rate * (m / (root(s) + epsilon)));
        });
    } else {
        const real rate = given;
        FOR_VECTORS(span, {
            vector x = load(theta + i, n), g = load(gradient + i, n) + alpha * x;
            vector velocity = beta_1 * load(first + i, n) - rate * g;
            store(first + i, n, velocity);
            store(theta + i, n, x + velocity);
        });
    }
    real *arrays[] = {theta, first, second, NULL};
    for (real **array = arrays; step % clock[1] == 0 && *array; array++)
        FOR_VECTORS(span, store(*array + i, n, flushed(load(*array + i, n), numbers[4])););
}

/* (matrix, rates); the threshold. Each row gets shorter by that times the pass's rate. */
static void shrink_rows(const Call *call, Share share)
{
    const count *shape = call->operands[0].shape;
    const real amount = call->numbers[0] * ((const double *)call->operands[1].data)[share.pass];
    const Span line = {0, shape[1]};
    for (count j = 0; j < shape[0]; j++) {
        real *row = ARRAY(0) + j * call->operands[0].strides[0];
        vector squares = {0};
        FOR_VECTORS(line, squares += load(row + i, n) * load(row + i, n););
        const real length = real_sqrt(sum_of(squares));
        const real factor = length > amount ? 1 - amount / length : 0;
        FOR_VECTORS(line, store(row + i, n, factor * load(row + i, n)););
    }
}
