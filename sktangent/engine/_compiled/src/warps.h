/* The two bends of _warps.py, with their derivatives. */

/* (x and f, each (n, d); c; the ends (2, d); f_x, f_xx, f_c and f_xc as one stack).
   The numbers are whether it is the logarithm, the least and the greatest bend, and
   where the curve goes on as its tangent: a limit, plus the last number over the bend. */
static void warp(const Call *call, Share share)
{
    const real *x = ARRAY(0), *bends = ARRAY(2), *low = ARRAY(3);
    const count size = call->operands[0].size, d = call->operands[2].size;
    const real smallest = call->numbers[1], largest = call->numbers[2], limit = call->numbers[3];
    real *f = ARRAY(1), *f_x = ARRAY(4), *f_xx = f_x + size, *f_c = f_xx + size;
    /* After d vectors, each lane is in the same column again. */
    for (count first = 0; first < least(d * LANES, size); first += LANES) {
        vector c, sign, anchor, span;
        for (int lane = 0; lane < LANES; lane++) {
            const count j = (first + lane) % d;
            c[lane] = bends[j], sign[lane] = bends[j] < 0 ? -1 : 1;
            anchor[lane] = low[bends[j] < 0 ? d + j : j], span[lane] = low[d + j] - low[j];
        }
        span *= sign, c = magnitude(c), sign = WHERE(c < largest, sign, splat(0));
        c = WHERE(c < smallest, splat(smallest), WHERE(c > largest, splat(largest), c));
        const vector growth = exp_minus(c, 1), over_c = 1 / c, over_span = 1 / span;
        const vector over_growth = 1 / growth, ratio = 1 + over_growth;
        for (count i = first; i < size; i += d * LANES) {
            const count n = size - i;
            vector t = (load(x + i, n) - anchor) * over_span, y, y_x, y_xx, y_c, y_xc;
            if (call->numbers[0]) {
                vector rise = growth * t, held = WHERE(rise < limit, splat(limit), rise);
                vector slope = 1 / (1 + held);
                vector bend = WHERE(rise > limit, -slope * slope, splat(0));
                y = (log_of_sum(held) + (rise - held) * slope) * over_c;
                y_x = slope * growth * over_c, y_xx = bend * growth * growth * over_c;
                y_c = (slope * t * (1 + growth) - y) * over_c;
                y_xc = ((slope + bend * rise) * (1 + growth) - y_x) * over_c;
            } else {
                const vector more = (real)call->numbers[4] * over_c, most = limit + more;
                vector held = WHERE(t > most, most, t), beyond = t - held;
                vector part = exp_minus(c * held, 1) * over_growth, power = part + over_growth;
                y_x = c * power, y = part + y_x * beyond;
                y_xx = WHERE(t < most, y_x * c, splat(0));
                y_xc = power + y_x * (held - ratio - WHERE(t < most, splat(0), more));
                y_c = held * power - part * ratio + y_xc * beyond;
            }
            store(f + i, n, anchor + span * y);
            store(f_x + i, n, y_x);
            store(f_xx + i, n, y_xx * over_span);
            store(f_c + i, n, y_c * sign * span);
            store(f_c + size + i, n, y_xc * sign);
        }
    }
}
