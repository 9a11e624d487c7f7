/* SOAP's refresh of a basis: one step of QR iteration. */

static Operand matrix_at(real *data, count height, count width)
{
    return (Operand){data, height * width, {height, width}, {width, 1}};
}

static void multiply(Operand out, Operand left, Operand right)
{
    product(&(Call){.operands = {out, left, right}}, (Share){0, 0, 1});
}

INLINE real dot(const real *a, const real *b, count length)
{
    const Span line = {0, length};
    vector sum = {0};
    FOR_VECTORS(line, sum += load(a + i, n) * load(b + i, n););
    return sum_of(sum);
}

/* Gram and Schmidt, twice: once would lose the orthogonality of the weakest rows. */
static void orthonormalize(real *rows, count side)
{
    const Span line = {0, side};
    for (real *row = rows; row < rows + side * side; row += side) {
        for (int sweep = 0; sweep < 2; sweep++)
            for (const real *other = rows; other < row; other += side) {
                const real along = dot(row, other, side);
                FOR_VECTORS(line, store(row + i, n, load(row + i, n) - along * load(other + i, n)););
            }
        const real factor = 1 / real_sqrt(dot(row, row, side));
        FOR_VECTORS(line, store(row + i, n, factor * load(row + i, n)););
    }
}

/* (the basis, in rows; the Gram matrix of the gradients; Adam's two moments, with a row
   for each of the basis; scratch; scratch for an order; the steps taken). The numbers are
   the steps between refreshes, the factor on the Gram matrix after one, and the share of
   its trace that is added to the diagonal. */
static void refresh_basis(const Call *call, Share share)
{
    const count step = *(count *)call->operands[6].data + share.pass + 1;
    if (step % (count)call->numbers[0])
        return;
    const Operand *first = &call->operands[2], *second = first + 1;
    const count side = first->shape[0], width = first->shape[1], size = side * side;
    real *basis = ARRAY(0), *gram = ARRAY(1), *old = ARRAY(4), *images = old + size;
    real *moved = images + size, trace = 0;
    count *order = call->operands[5].data;
    for (count i = 0; i < side; i++)
        trace += gram[i * (side + 1)];
    if (!(trace > 0 && isfinite(1 / trace + trace)))
        return;

    memcpy(old, basis, size * sizeof(real));
    multiply(matrix_at(images, side, side), call->operands[0], call->operands[1]);
    for (count i = 0, j; i < side; i++) { /* by falling Rayleigh quotients */
        moved[i] = dot(images + i * side, old + i * side, side);
        for (j = i; j > 0 && moved[order[j - 1]] < moved[i]; j--)
            order[j] = order[j - 1];
        order[j] = i;
    }
    const real factor = 1 / trace, fading = call->numbers[1], shift = call->numbers[2];
    for (count i = 0; i < side; i++)
        for (count j = 0, from = order[i] * side; j < side; j++) {
            basis[i * side + j] = factor * images[from + j] + shift * old[from + j];
            gram[i * side + j] *= fading;
        }
    orthonormalize(basis, side);

    /* The first moment turns with the basis. The second only follows its order. */
    const Operand turn = matrix_at(images, side, side);
    multiply(turn, call->operands[0], (Operand){old, size, {side, side}, {1, side}});
    multiply(matrix_at(moved, side, width), turn, *first);
    const count down = first->strides[0], across = first->strides[1];
    for (count i = 0; i < side; i++)
        for (count j = 0; j < width; j++) {
            ARRAY(2)[i * down + j * across] = moved[i * width + j];
            moved[i * width + j] = ((real *)second->data)[order[i] * down + j * across];
        }
    for (count i = 0; i < side; i++)
        for (count j = 0; j < width; j++)
            ARRAY(3)[i * down + j * across] = moved[i * width + j];
}
