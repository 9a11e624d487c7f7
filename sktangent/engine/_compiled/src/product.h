/* Matrix products.

   They are not BLAS's, for three reasons. On a small network most of BLAS's time is
   the call and the packing. A convolution here reads its patches where they lie. And
   BLAS's idle threads would spin on the cores that the other kernels need.

   A tile of the result, ROWS by two vectors, stays in registers. A panel of the right
   matrix, DEPTH by two vectors, stays in the first cache, and BLOCK rows of the left
   one in the second. */

enum { ROWS = 6, PANEL = 2 * LANES, DEPTH = 256, BLOCK = 192 * ROWS / REAL_BYTES };

typedef struct {
    const real *left[ROWS], *right;
    real *out[ROWS];
    const count *steps; /* where each term lies in a row of `left` */
    count n_rows, width, depth, right_stride;
    vector bias[2];
    count n_biased;
    int adds;
} Tile;

INLINE void multiply_tile(const Tile *tile, const int n_vectors, const count width)
{
    vector sums[ROWS][2] = {{{0}}};
    const real *left[ROWS], *right = tile->right;
    UNROLLED
    for (int i = 0; i < ROWS; i++) {
        left[i] = tile->left[i];
        __builtin_prefetch(tile->out[i] + width - 1, 1);
    }
    _Pragma("GCC unroll 4")
    for (const count *step = tile->steps; step < tile->steps + tile->depth; step++) {
        vector b[2] = {load(right, LANES), load(right + (n_vectors - 1) * LANES, LANES)};
        right += tile->right_stride;
        UNROLLED
        for (int i = 0; i < ROWS; i++)
            UNROLLED
            for (int j = 0; j < n_vectors; j++)
                sums[i][j] += left[i][*step] * b[j];
    }
    UNROLLED
    for (int i = 0; i < ROWS; i++)
        UNROLLED
        for (int j = 0; j < n_vectors; j++)
            if (i < tile->n_rows) {
                real *out = tile->out[i] + j * LANES;
                count n = j + 1 < n_vectors ? LANES : width - j * LANES;
                if (tile->adds)
                    sums[i][j] += load(out, n);
                if (i < tile->n_biased)
                    sums[i][j] += tile->bias[j];
                store(out, n, sums[i][j]);
            }
}

__attribute__((noinline)) static void any_tile(const Tile *tile)
{
    if (tile->width == PANEL)
        multiply_tile(tile, 2, PANEL);
    else if (tile->width > LANES)
        multiply_tile(tile, 2, tile->width);
    else
        multiply_tile(tile, 1, tile->width);
}

/* Write a square of 16 bytes a side, transposed, into a panel. */
INLINE void transpose_square(real *panel, const real *in, count across)
{
    typedef real side __attribute__((vector_size(16), aligned(REAL_BYTES), may_alias));
    side a = *(const side *)in, b = *(const side *)(in + across);
#if REAL_BYTES == 4
    side c = *(const side *)(in + 2 * across), d = *(const side *)(in + 3 * across);
    side low = {a[0], b[0], a[1], b[1]}, high = {a[2], b[2], a[3], b[3]};
    side low_2 = {c[0], d[0], c[1], d[1]}, high_2 = {c[2], d[2], c[3], d[3]};
    *(side *)panel = (side){low[0], low[1], low_2[0], low_2[1]};
    *(side *)(panel + PANEL) = (side){low[2], low[3], low_2[2], low_2[3]};
    *(side *)(panel + 2 * PANEL) = (side){high[0], high[1], high_2[0], high_2[1]};
    *(side *)(panel + 3 * PANEL) = (side){high[2], high[3], high_2[2], high_2[3]};
#else
    *(side *)panel = (side){a[0], b[0]};
    *(side *)(panel + PANEL) = (side){a[1], b[1]};
#endif
}

/* Copy `width` columns of a matrix into a panel, with zeros beside them. */
static void pack(real *panel, const real *in, const count *strides, count depth, count width)
{
    const count down = strides[0], across = strides[1], side = 16 / REAL_BYTES;
    if (across == 1 && width == PANEL) {
        for (count k = 0; k < depth; k++, in += down, panel += PANEL) {
            __builtin_prefetch((const void *)((uintptr_t)in + 2 * sizeof(real[PANEL])), 0, 2);
            store(panel, LANES, load(in, LANES));
            store(panel + LANES, LANES, load(in + LANES, LANES));
        }
        return;
    }
    if (width < PANEL)
        memset(panel, 0, depth * PANEL * sizeof(real));
    count squared = down == 1 ? depth - depth % side : 0, j = 0;
    for (; j + side <= width; j += side)
        for (count k = 0; k < squared; k += side)
            transpose_square(panel + k * PANEL + j, in + k + j * across, across);
    for (count column = 0; column < width; column++)
        for (count k = column < j ? squared : 0; k < depth; k++)
            panel[k * PANEL + column] = in[k * down + column * across];
}

/* Copy some rows of a transposed matrix, so that each tile reads one run of memory. */
static void pack_rows(real *tiles, const real *in, count across, count n_rows, count depth)
{
    for (count begin = 0; begin < depth; begin += 8)
        for (count i = 0; i < n_rows; i += ROWS)
            for (count k = begin; k < least(begin + 8, depth); k++) {
                real *to = tiles + i * depth + k * ROWS;
                if (i + ROWS <= n_rows)
                    memcpy(to, in + i + k * across, sizeof(real[ROWS]));
                else
                    memcpy(to, in + i + k * across, (n_rows - i) * sizeof(real));
            }
}

/* (out, left, right, optional bias; optional rows, steps and places); the number of
   first rows that get the bias, and whether to add to `out`.

   With `rows` and `steps`, entry (i, k) of the left matrix is left[rows[i] + steps[k]].
   With `places`, row i of the result is out[places[i]]. */
static void product(const Call *call, Share share)
{
    const Operand *out = &call->operands[0], *left = out + 1, *right = out + 2;
    const count *rows = out[4].data, *steps = out[5].data, *places = out[6].data;
    const count n_rows = rows ? out[4].size : out->shape[0], n_biased = call->numbers[0];
    const count depth = right->shape[0], width = right->shape[1];
    const real *bias = ARRAY(3);
    Span down = {0, n_rows}, across = {0, width};
    if (width >= n_rows && width >= share.n_parts * PANEL)
        across = span_of(share, width, PANEL);
    else
        down = span_of(share, n_rows, ROWS);

    _Alignas(64) real panel[DEPTH * PANEL];
    count own_steps[DEPTH];
    Tile tile;
    /* Terms that lie far apart and are read often are copied, if there is memory. */
    int is_far = !rows && left->strides[0] == 1 && left->strides[1] * REAL_BYTES > 512;
    real *tiles = is_far && across.end - across.begin > 4 * PANEL
                      ? malloc(sizeof(real[BLOCK][DEPTH])) : NULL;
    for (count k = 0; k < depth || k == 0; k += DEPTH) {
        tile.depth = least(DEPTH, depth - k), tile.adds = k > 0 || call->numbers[1];
        tile.steps = steps ? steps + k : own_steps;
        for (count i = 0; !steps && i < tile.depth; i++)
            own_steps[i] = tiles ? i * ROWS : (k + i) * left->strides[1];
        for (count block = down.begin; block < down.end; block += BLOCK) {
            const count end = least(block + BLOCK, down.end), far = left->strides[1];
            if (tiles)
                pack_rows(tiles, ARRAY(1) + block + k * far, far, end - block, tile.depth);
            for (count j = across.begin; j < across.end; j += PANEL) {
                tile.width = least(PANEL, across.end - j);
                tile.right = ARRAY(2) + k * right->strides[0] + j * right->strides[1];
                tile.right_stride = right->strides[0];
                /* Whole vectors that lie close, or are read once, need no copy. */
                int is_close = tile.right_stride <= 4 * PANEL && tile.depth <= 64;
                if (right->strides[1] != 1 || tile.width % LANES
                    || !(is_close || end - block <= ROWS)) {
                    pack(panel, tile.right, right->strides, tile.depth, tile.width);
                    tile.right = panel, tile.right_stride = PANEL;
                }
                for (count v = 0; bias && v * LANES < tile.width; v++)
                    tile.bias[v] = load(bias + j + v * LANES, tile.width - v * LANES);
                for (count first = block; first < end; first += ROWS) {
                    tile.n_rows = end - first;
                    tile.n_biased = bias && k == 0 ? n_biased - first : 0;
                    for (count r = 0; r < ROWS; r++) {
                        count i = least(first + r, end - 1);
                        tile.left[r] = tiles ? tiles + (first - block) * tile.depth + i - first
                                             : ARRAY(1) + (rows ? rows[i] : i * left->strides[0]);
                        tile.out[r] = ARRAY(0) + (places ? places[i] : i) * out->strides[0] + j;
                    }
                    any_tile(&tile);
                }
            }
        }
    }
    free(tiles);
}

/* (out, left, right), each with three axes: a small product for each row of a batch.
   Either `out` and `right` are contiguous along their last axis, or the terms of each
   sum are. */
static void row_products(const Call *call, Share share)
{
    const Operand *operands = call->operands;
    const count *shape = operands[0].shape, depth = operands[1].shape[2];
    const count *o = operands[0].strides, *l = operands[1].strides, *r = operands[2].strides;
    const Span rows = span_of(share, shape[0], 1), line = {0, shape[2]}, terms = {0, depth};
    for (count row = rows.begin; row < rows.end; row++)
        for (count a = 0; a < shape[1]; a++) {
            real *out = ARRAY(0) + row * o[0] + a * o[1];
            const real *left = ARRAY(1) + row * l[0] + a * l[1], *right = ARRAY(2) + row * r[0];
            if (!call->numbers[0])
                FOR_VECTORS(line, {
                    vector sum = {0};
                    for (count k = 0; k < depth; k++)
                        sum += left[k * l[2]] * load(right + k * r[1] + i, n);
                    store(out + i, n, sum);
                });
            else
                for (count b = 0; b < line.end; b++) {
                    vector sum = {0};
                    FOR_VECTORS(terms, sum += load(left + i, n) * load(right + b * r[2] + i, n););
                    out[b * o[2]] = sum_of(sum);
                }
        }
}
