/* Matrix products.

   They are not BLAS's, for three reasons. On a small network most of BLAS's time is
   the call and the packing. A convolution here reads its patches where they lie. And
   BLAS's idle threads would spin on the cores that the other kernels need.

   A tile of the result, ROWS by VECTORS, stays in registers. Its rows of the left
   matrix, at most DEPTH long, stay in the first cache. A slab of the right matrix, cut
   into panels as wide as a tile, stays in the second. */

#if VECTOR_BYTES == 64 /* It has twice the registers, and a larger second cache. */
enum { ROWS = 8, VECTORS = 3, SLAB_BYTES = 512 << 10, SMALL_BYTES = 64 << 10 };
#else
enum { ROWS = 6, VECTORS = 2, SLAB_BYTES = 256 << 10, SMALL_BYTES = 32 << 10 };
#endif
enum { PANEL = VECTORS * LANES, DEPTH = 256 };
enum { SLAB = SLAB_BYTES / REAL_BYTES, SMALL_SLAB = SMALL_BYTES / REAL_BYTES };

typedef struct {
    const real *left[ROWS], *right, *bias;
    real *out[ROWS];
    const count *steps; /* where each term lies in a row of `left` */
    count n_rows, n_biased, column, width, depth, right_stride;
    int adds;
} Tile;

/* The last vector has `rest` entries. */
INLINE void multiply_tile(const Tile *tile, const int n_vectors, const count rest)
{
    vector sums[ROWS][VECTORS] = {{{0}}};
    const real *left[ROWS], *right = tile->right;
    UNROLLED
    for (int i = 0; i < ROWS; i++) {
        left[i] = tile->left[i];
        __builtin_prefetch(tile->out[i] + tile->column + tile->width - 1, 1);
    }
    _Pragma("GCC unroll 4")
    for (const count *step = tile->steps; step < tile->steps + tile->depth; step++) {
        vector b[VECTORS];
        UNROLLED
        for (int j = 0; j < n_vectors; j++)
            b[j] = load(right + j * LANES, HAS_MASKS && j + 1 == n_vectors ? rest : LANES);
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
                real *out = tile->out[i] + tile->column + j * LANES;
                count n = j + 1 < n_vectors ? LANES : rest;
                if (tile->adds)
                    sums[i][j] += load(out, n);
                if (i < tile->n_biased)
                    sums[i][j] += load(tile->bias + j * LANES, n);
                store(out, n, sums[i][j]);
            }
}

__attribute__((noinline)) static void any_tile(const Tile *tile)
{
    const size_t whole = tile->width / LANES, rest = tile->width & (LANES - 1);
    UNROLLED
    for (size_t n = 1; n <= VECTORS; n++)
        if (!rest && whole == n)
            multiply_tile(tile, n, LANES);
        else if (rest && whole + 1 == n)
            multiply_tile(tile, n, rest);
}

typedef real side __attribute__((vector_size(16), aligned(REAL_BYTES), may_alias));
typedef word side_lanes __attribute__((vector_size(16)));

/* Some lanes of two sides. From a list of lanes, GCC would load each by itself. */
#ifdef __clang__
#define PICKED(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICKED(a, b, ...) __builtin_shuffle(a, b, (side_lanes){__VA_ARGS__})
#endif

/* Write a square of 16 bytes a side, transposed, into a panel. */
INLINE void transpose_square(real *panel, const real *in, count across)
{
    side a = *(const side *)in, b = *(const side *)(in + across);
#if REAL_BYTES == 4
    side c = *(const side *)(in + 2 * across), d = *(const side *)(in + 3 * across);
    side low = PICKED(a, b, 0, 4, 1, 5), high = PICKED(a, b, 2, 6, 3, 7);
    side low_2 = PICKED(c, d, 0, 4, 1, 5), high_2 = PICKED(c, d, 2, 6, 3, 7);
    *(side *)panel = PICKED(low, low_2, 0, 1, 4, 5);
    *(side *)(panel + PANEL) = PICKED(low, low_2, 2, 3, 6, 7);
    *(side *)(panel + 2 * PANEL) = PICKED(high, high_2, 0, 1, 4, 5);
    *(side *)(panel + 3 * PANEL) = PICKED(high, high_2, 2, 3, 6, 7);
#else
    *(side *)panel = PICKED(a, b, 0, 2);
    *(side *)(panel + PANEL) = PICKED(a, b, 1, 3);
#endif
}

/* Copy `width` columns of a matrix into a panel. Without masks, zeros lie beside them. */
static void pack_panel(real *panel, const real *in, const count *strides, count depth, count width)
{
    const count down = strides[0], across = strides[1], edge = sizeof(side) / REAL_BYTES;
    if (width < PANEL && !HAS_MASKS)
        memset(panel, 0, depth * PANEL * sizeof(real));
    count squared = down == 1 ? depth - depth % edge : 0, j = 0;
    for (; j + edge <= width; j += edge)
        for (count k = 0; k < squared; k += edge)
            transpose_square(panel + k * PANEL + j, in + k + j * across, across);
    for (count column = 0; column < width; column++)
        for (count k = column < j ? squared : 0; k < depth; k++)
            panel[k * PANEL + column] = in[k * down + column * across];
}

/* Copy columns into a slab. Whole panels are read row by row. */
static void pack(real *slab, const real *in, const count *strides, count depth, Span columns)
{
    count whole = strides[1] == 1 ? columns.end / PANEL * PANEL : columns.begin;
    for (count k = 0; k < depth; k++)
        for (count j = columns.begin; j < whole; j += PANEL)
            memcpy(slab + j * depth + k * PANEL, in + k * strides[0] + j, sizeof(real[PANEL]));
    for (count j = whole; j < columns.end; j += PANEL)
        pack_panel(slab + j * depth, in + j * strides[1], strides, depth,
                   least(PANEL, columns.end - j));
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

    /* The sum is cut into equal parts, as a short last one would cost a pass of its own. */
    const count n_cuts = depth ? (depth + DEPTH - 1) / DEPTH : 1;
    const count cut = depth ? (depth + n_cuts - 1) / n_cuts : 1;
    _Alignas(64) real small_slab[SMALL_SLAB], near[DEPTH][ROWS];
    int is_wide = (across.end - across.begin + PANEL) * cut > SMALL_SLAB;
    real *large_slab = is_wide ? aligned_alloc(64, sizeof(real[SLAB])) : NULL;
    real *slab = large_slab ? large_slab : small_slab;
    const count room = (large_slab ? SLAB : SMALL_SLAB) / cut / PANEL * PANEL;
    /* Terms that lie far apart, and are read often, are copied. */
    const count apart = rows ? 0 : left->strides[1];
    const int is_far = apart * REAL_BYTES > 128 && left->strides[0] == 1
                       && across.end - across.begin > 8 * LANES;
    count own_steps[DEPTH];
    for (count i = 0; !steps && i < cut; i++)
        own_steps[i] = i * (is_far ? ROWS : apart);

    Tile tile;
    for (count k = 0; k < n_cuts * cut; k += cut)
        for (count corner = across.begin; corner < across.end; corner += room) {
            const count size = least(room, across.end - corner);
            const real *in = ARRAY(2) + k * right->strides[0] + corner * right->strides[1];
            tile.depth = least(cut, depth - k), tile.adds = k > 0 || call->numbers[1];
            tile.steps = steps ? steps + k : own_steps;
            /* Whole panels that lie close, or are read once, need no copy. */
            int is_close = right->strides[0] * tile.depth <= SMALL_SLAB / 2;
            int is_ready = right->strides[1] == 1 && (is_close || down.end - down.begin <= ROWS);
            count ready = !is_ready ? 0 : size % LANES && !HAS_MASKS ? size / PANEL * PANEL : size;
            if (ready < size)
                pack(slab, in, right->strides, tile.depth, (Span){ready, size});
            for (count first = down.begin; first < down.end; first += ROWS) {
                tile.n_rows = least(ROWS, down.end - first);
                tile.n_biased = bias && k == 0 ? n_biased - first : 0;
                const int is_regular = !rows && !places && tile.n_rows == ROWS;
                if (is_regular) {
                    const count left_step = left->strides[0], out_step = out->strides[0];
                    const real *from = ARRAY(1) + first * left_step + k * apart;
                    real *to = ARRAY(0) + first * out_step + corner;
                    UNROLLED
                    for (int r = 0; r < ROWS; r++)
                        tile.left[r] = from + r * left_step, tile.out[r] = to + r * out_step;
                }
                for (count r = 0; !is_regular && r < ROWS; r++) {
                    count i = first + least(r, tile.n_rows - 1);
                    tile.left[r] = ARRAY(1) + (rows ? rows[i] : i * left->strides[0] + k * apart);
                    tile.out[r] = ARRAY(0) + (places ? places[i] : i) * out->strides[0] + corner;
                }
                if (is_far && tile.n_rows == ROWS)
                    for (count i = 0; i < tile.depth; i++)
                        memcpy(near[i], tile.left[0] + i * apart, sizeof *near);
                for (count r = 0; is_far && r < ROWS; r++) {
                    for (count i = 0; tile.n_rows < ROWS && i < tile.depth; i++)
                        near[i][r] = tile.left[r][i * apart];
                    tile.left[r] = (real *)near + r;
                }
                for (tile.column = 0; tile.column < size; tile.column += PANEL) {
                    const count j = tile.column;
                    tile.width = least(PANEL, size - j);
                    tile.right = j < ready ? in + j : slab + j * tile.depth;
                    tile.right_stride = j < ready ? right->strides[0] : PANEL;
                    tile.bias = bias ? bias + corner + j : NULL;
                    any_tile(&tile);
                }
            }
        }
    free(large_slab);
}

/* (out, left, right), each with three axes: a small product for each row of a batch.
   Either `out` and `right` are contiguous along their last axis, or the terms of each
   sum are. */
static void row_products(const Call *call, Share share)
{
    const Operand *operands = call->operands;
    const count *shape = operands[0].shape, depth = operands[1].shape[2];
    /* Copies, which no store can alias, stay in registers. */
    count o[3], l[3], r[3];
    memcpy(o, operands[0].strides, sizeof o);
    memcpy(l, operands[1].strides, sizeof l);
    memcpy(r, operands[2].strides, sizeof r);
    const Span rows = span_of(share, shape[0], 1), line = {0, shape[2]}, terms = {0, depth};
    const count height = shape[1];
    const int is_inner = call->numbers[0];
    real *const outs = ARRAY(0);
    const real *const lefts = ARRAY(1), *const rights = ARRAY(2);
    for (count row = rows.begin; row < rows.end; row++)
        for (count a = 0; a < height; a++) {
            real *out = outs + row * o[0] + a * o[1];
            const real *left = lefts + row * l[0] + a * l[1], *right = rights + row * r[0];
            if (!is_inner)
                FOR_VECTORS(line, {
                    vector sum = {0};
                    _Pragma("GCC unroll 4")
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
