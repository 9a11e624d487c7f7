/* The blocks of a JetCovariance. Matrices are (n, a, n′, b), `factors` are (n, n′), and
   the vectors r are (n, n′, b). */

#define FOR_BLOCK_ROWS(call, ...)                                                      \
    do {                                                                               \
        const count *shape = (call)->operands[0].shape;                                \
        const Span rows = span_of(share, shape[0], 1), line = {0, shape[3]};           \
        for (count row = rows.begin * shape[1]; row < rows.end * shape[1]; row++) {    \
            count at = row * shape[2], pair = row / shape[1] * shape[2];               \
            for (const count end = at + shape[2]; at < end; at++, pair++) {            \
                const count entry = at * shape[3], r = pair * shape[3];                \
                __VA_ARGS__                                                            \
            }                                                                          \
        }                                                                              \
    } while (0)

/* (out, products, r, factors, s (n, a, n′)). It writes s·r + factors·products. */
static void jet_blocks(const Call *call, Share share)
{
    const real *products = ARRAY(1), *vectors = ARRAY(2), *factors = ARRAY(3), *s = ARRAY(4);
    real *out = ARRAY(0);
    FOR_BLOCK_ROWS(call, FOR_VECTORS(line, {
        vector along = s[at] * load(vectors + r + i, n);
        store(out + entry + i, n, along + factors[pair] * load(products + entry + i, n));
    }););
}

/* (W, products, r, factors; two results (n, a, n′)). It writes the sums of W·r and of
   W·products over b, and multiplies W by the factors. */
static void jet_adjoint(const Call *call, Share share)
{
    const real *products = ARRAY(1), *vectors = ARRAY(2), *factors = ARRAY(3);
    real *W = ARRAY(0), *of_s = ARRAY(4), *of_factors = ARRAY(5);
    FOR_BLOCK_ROWS(call, {
        vector first = {0}, second = {0};
        FOR_VECTORS(line, {
            vector w = load(W + entry + i, n);
            first += w * load(vectors + r + i, n), second += w * load(products + entry + i, n);
            store(W + entry + i, n, factors[pair] * w);
        });
        of_s[at] = sum_of(first), of_factors[at] = sum_of(second);
    });
}
