/* Cholesky's factor A = UᵀU, and forward substitution with Uᵀ.

   They are one algorithm, since U solves UᵀX = A as far as it is known. Nearly all of it
   runs in the tiles of product.h, where LAPACK reaches a third of that speed on matrices
   of a few hundred rows. −U is kept in strips of ROWS columns, which a tile reads in order. */

INLINE real *strip_entry(real *strips, count row, count column)
{
    const count strip = column / ROWS;
    return strips + (strip * (strip + 1) / 2 * ROWS + row) * ROWS + column % ROWS;
}

/* Add to some rows of a panel what the rows from `first` up to them contribute. */
static void eliminate(real *panel, real *strips, count first, Span rows, count width)
{
    count steps[DEPTH];
    for (count k = 0; k < least(DEPTH, rows.begin - first); k++)
        steps[k] = k * ROWS;
    Tile tile = {.steps = steps, .n_rows = rows.end - rows.begin, .width = width,
                 .right_stride = PANEL, .adds = 1};
    for (count k = first; k < rows.begin; k += DEPTH) {
        for (count r = 0; r < ROWS; r++) {
            count i = least(rows.begin + r, rows.end - 1);
            tile.left[r] = strip_entry(strips, k, i), tile.out[r] = panel + i * PANEL;
        }
        tile.right = panel + k * PANEL, tile.depth = least(DEPTH, rows.begin - k);
        any_tile(&tile);
    }
}

/* (X, optional B, optional U, memory of (n + 80)² / 2 entries); a shift.

   With no B it is the identity. With no U, X becomes that of B plus the shift on its
   diagonal, and ends in NaN if there is none. Entries that must be zero may be left out. */
static void substitute(const Call *call, Share share)
{
    const count n = call->operands[0].shape[0], m = call->operands[0].shape[1];
    const count *strides = call->operands[1].strides;
    const real *given = ARRAY(1), *upper = ARRAY(2);
    real *panel = ARRAY(3) + -(uintptr_t)ARRAY(3) % 64 / REAL_BYTES, *strips = panel + n * PANEL;
    for (count k = 0; upper && k < n; k++)
        for (count i = k; i < n; i++)
            *strip_entry(strips, k, i) = -upper[k * n + i];
    for (count j = 0; j < m; j += PANEL) {
        const count width = least(PANEL, m - j), first = given ? 0 : j / ROWS * ROWS;
        const count last = upper ? n : j + width;
        if (given)
            pack(panel, given + j * strides[1], strides, last, (Span){0, width});
        else
            memset(panel + first * PANEL, 0, (n - first) * sizeof(real[PANEL]));
        for (count i = 0; !(given && upper) && i < width; i++)
            panel[(j + i) * PANEL + i] += given ? call->numbers[0] : 1;
        for (count top = first; top < last; top += ROWS) {
            const Span rows = {top, least(top + ROWS, last)};
            eliminate(panel, strips, first, rows, width);
            for (count i = top; i < rows.end; i++) {
                real *row = panel + i * PANEL;
                vector sums[VECTORS];
                memcpy(sums, row, sizeof sums);
                for (count k = top; k < i; k++)
                    UNROLLED
                    for (int v = 0; v < VECTORS; v++)
                        sums[v] += *strip_entry(strips, k, i)
                                   * load(panel + k * PANEL + v * LANES, LANES);
                memcpy(row, sums, sizeof sums);
                const count skipped = upper || i < j ? 0 : i - j;
                const real pivot = upper || i < j ? -*strip_entry(strips, i, i)
                                                  : real_sqrt(row[skipped]);
                UNROLLED
                for (int v = 0; v < VECTORS; v++)
                    store(row + v * LANES, LANES, sums[v] * (1 / pivot));
                memcpy(ARRAY(0) + i * m + j + skipped, row + skipped,
                       (width - skipped) * sizeof(real));
                for (count k = skipped; !upper && k < width; k++)
                    *strip_entry(strips, i, j + k) = -row[k];
            }
        }
    }
}
