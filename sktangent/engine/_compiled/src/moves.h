/* Linear maps that move numbers about: copying, gathering a batch, and pooling. */

/* (out, in, optional rows), with four axes; whether to add to `out`. With `rows`, each
   pass takes the next len(out) of them from `in`. */
static void copy(const Call *call, Share share)
{
    const count *shape = call->operands[0].shape, *rows = call->operands[2].data;
    const count *to = call->operands[0].strides, *from = call->operands[1].strides;
    const int adds = call->numbers[0], is_flat = to[3] == 1 && from[3] == 1;
    Span span = span_of(share, shape[0], 1), line = {0, shape[3]};
    for (count row = span.begin; row < span.end; row++) {
        count source = rows ? rows[share.pass * shape[0] + row] : row;
        for (count a = 0; a < shape[1]; a++)
            for (count b = 0; b < shape[2]; b++) {
                real *out = ARRAY(0) + row * to[0] + a * to[1] + b * to[2];
                const real *in = ARRAY(1) + source * from[0] + a * from[1] + b * from[2];
                if (is_flat && adds)
                    FOR_VECTORS(line, store(out + i, n, load(out + i, n) + load(in + i, n)););
                else if (is_flat)
                    memcpy(out, in, line.end * sizeof(real));
                else
                    for (count i = 0; i < line.end; i++)
                        out[i * to[3]] = in[i * from[3]] + (adds ? out[i * to[3]] : 0);
            }
    }
}

/* (out, in), each (images, places, channels); then the entries, the columns and the
   rows' starts of a sparse matrix, which maps the places of each image. */
static void mix_places(const Call *call, Share share)
{
    const count *shape = call->operands[0].shape, n_in = call->operands[1].shape[1];
    const count *columns = call->operands[3].data, *starts = call->operands[4].data;
    const real *entries = ARRAY(2);
    const count c = shape[2];
    Span images = span_of(share, shape[0], 1), channels = {0, c};
    for (count image = images.begin; image < images.end; image++) {
        const real *in = ARRAY(1) + image * n_in * c;
        real *out = ARRAY(0) + image * shape[1] * c;
        for (count place = 0; place < shape[1]; place++, out += c) {
            const count first = starts[place], last = starts[place + 1];
            FOR_VECTORS(channels, {
                vector sum = {0};
                for (count j = first; j < last; j++)
                    sum += entries[j] * load(in + columns[j] * c + i, n);
                store(out + i, n, sum);
            });
        }
    }
}
