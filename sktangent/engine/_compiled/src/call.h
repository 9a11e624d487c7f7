/* A call: one kernel, bound to its arrays. A program is an array of calls. */
#ifndef CALL_H
#define CALL_H

#include <float.h>
#include <stddef.h>
#include <stdint.h>

/* The elementary functions rely on exact rounding and on NaN. setup.py undoes the usual
   flags against those; under any other, no kernels are better than wrong ones. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__ \
    || (FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16)
#error "The kernels need IEEE arithmetic."
#endif
_Static_assert(sizeof 1.0 == sizeof(double), "The kernels need constants in double.");

/* The widest instructions are built on x86-64 alone. With EMULATE_WIDE they become
   ordinary ones, so that any processor can test the code for every width. */
#if defined(__x86_64__) || defined(EMULATE_WIDE)
#define HAS_WIDE 1
#endif

enum { MAX_AXES = 4, MAX_OPERANDS = 8, MAX_NUMBERS = 5 };

typedef ptrdiff_t count;

/* Strides are in elements. An array that is left out has no data. */
typedef struct {
    void *data;
    count size, shape[MAX_AXES], strides[MAX_AXES];
} Operand;

/* The pass that a repeated program is in, and the part of a call that a thread does.
   Parts divide the output and never a sum, so their number changes no digit. */
typedef struct {
    count pass;
    int part, n_parts;
} Share;

typedef struct Call Call;
typedef void Kernel(const Call *, Share);

struct Call {
    Kernel *kernel;
    double nanoseconds; /* a rough guess of its time */
    int divides;        /* whether threads may share it */
    double numbers[MAX_NUMBERS];
    Operand operands[MAX_OPERANDS];
};

/* `types` has a letter for each operand: r for the real type, d for double, and i for
   count. A table of entries ends with one that has no name. */
typedef struct {
    const char *name, *types;
    Kernel *kernel;
    int divides;
} Entry;

typedef struct {
    count begin, end;
} Span;

static inline count least(count a, count b) { return a < b ? a : b; }

/* This share of `size` items, cut at multiples of `grain`. */
static inline Span span_of(Share share, count size, count grain)
{
    count n = (size + grain - 1) / grain;
    return (Span){least(size, n * share.part / share.n_parts * grain),
                  least(size, n * (share.part + 1) / share.n_parts * grain)};
}

/* threads.c */
void run_call(const Call *call, count pass, int n_threads);
void prepare_threads(void);
double seconds(void);
unsigned flush_denormals(void);
void restore_denormals(unsigned mode);

#endif
