"""The names that a C function may have."""

from __future__ import annotations

import re
from typing import Any

_KEYWORDS = """
alignas alignof asm auto bool break case char const constexpr continue default do double
else enum extern false float for goto if inline int linux long main nullptr register
restrict return short signed sizeof static static_assert struct switch thread_local true
typedef typeof typeof_unqual union unix unsigned void volatile while
"""
# Each also has forms for float and long double, and many for complex numbers.
_MATHEMATICS = """
acos acosh asin asinh atan atan2 atanh cabs cacos cacosh carg casin casinh catan catanh
cbrt ccos ccosh ceil cexp cimag clog conj copysign cos cosh cpow cproj creal csin csinh
csqrt ctan ctanh drem erf erfc exp exp10 exp2 expm1 fabs fdim finite floor fma fmax fmin
fmod frexp gamma hypot ilogb isinf isnan j0 j1 jn ldexp lgamma llrint llround log log10
log1p log2 logb lrint lround modf nan nearbyint nextafter nexttoward pow remainder
remquo rint round scalb scalbln scalbn significand sin sincos sinh sqrt tan tanh tgamma
trunc y0 y1 yn
"""
# The rest of math.h, and what a program that is linked with the function may call.
_LIBRARY = r"""
INFINITY NAN NULL HUGE_VAL[FL]? FP_[A-Z0-9_]+ MATH_ERR(NO|EXCEPT) MAXFLOAT
M_(E|LOG(2|10)E|LN(2|10)|PI(_[24])?|[12]_PI|2_SQRTPI|SQRT(1_)?2) (float|double)_t
math_errhandling signgam lgamma[fl]?_r fpclassify signbit
is(finite|normal|unordered|(greater|less)(equal)?|lessgreater)
isw?(alnum|alpha|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit|ctype)
tow?(lower|upper|ctrans) v?(f|s|sn)?w?(printf|scanf) f?(get|put)(w?c|w?s|w?char)
ungetw?c f(close|eof|error|flush|open|read|reopen|seek|tell|wide|write|[gs]etpos)
clearerr perror remove rename rewind setv?buf tmp(file|nam) std(in|out|err) errno
(str|wcs)(n?cat|n?cmp|n?cpy|r?chr|c?spn|coll|error|ftime|len|pbrk|str|tok|xfrm)
(str|wcs)to(d|f|ld|u?ll?|[iu]max) w?mem(chr|cmp|cpy|move|set) ato(f|i|ll?)
(l|ll|imax)?(abs|div) (m|c|re|aligned_)alloc free abort (at)?exit getenv system bsearch
qsort s?rand mbr?(len|towc) mbsr?towcs mbsinit wcr?tomb wcsr?tombs btowc wctob
wc(type|trans) assert (asc|c|diff|gm|local|mk)?time clock raise signal (set|long)jmp
setlocale localeconv fe(clear|raise|test|hold)except fe[gs]et(env|round|exceptflag)
feupdateenv va_(arg|copy|end|start) r?index alloca
"""
_TAKEN = "|".join(
    [*(_KEYWORDS + _LIBRARY).split(), *(f"{f}[fl]?" for f in _MATHEMATICS.split())]
)


def check_c_name(name: Any) -> str:
    """Return the name if a C program can define a function of it."""
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(
            f"name={name!r} is not a usable C identifier. Use an ASCII letter followed "
            "by letters, digits and underscores, such as 'drag_model'."
        )
    if re.fullmatch(_TAKEN, name):
        raise ValueError(
            f"name={name!r} belongs to C or its library. Use another, such as "
            f"'{name.lower()}_model'."
        )
    return name
