/* lmssn runtime: keeps floating-point results the same on every compiler and core.
 * The including file defines the types lmssn_real_t, lmssn_int32_t and lmssn_bool_t, and LMSSN_REAL_BITS. */
#ifndef LMSSN_FLOAT_H
#define LMSSN_FLOAT_H

#include <float.h>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(_M_FP_FAST)
#error "This code needs IEEE arithmetic: compile it without -ffast-math, -fassociative-math or /fp:fast."
#endif
#if defined(__ARMCC_VERSION) && defined(__ARM_FP_FAST)
#error "This code needs IEEE arithmetic: compile it with -ffp-mode=full."
#endif
#if (LMSSN_REAL_BITS == 64) && defined(DBL_MANT_DIG) && (DBL_MANT_DIG != 53)
#error "This code needs a double of 64 bits."
#endif
#if defined(__FINITE_MATH_ONLY__) && (__FINITE_MATH_ONLY__ != 0)
#error "This code detects inputs that are not finite: compile it without -ffinite-math-only."
#endif
#if defined(FLT_EVAL_METHOD) && ((FLT_EVAL_METHOD == 1) || (FLT_EVAL_METHOD == 2))
#error "This code needs each operation rounded to its own type (FLT_EVAL_METHOD 0)."
#endif

/* A fused multiply-add rounds once where the reference rounds twice. GCC ignores the standard pragma,
 * and the vectoriser of GCC 12 fuses even against its own. Without it, PRE would copy the first row of each table. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off", "no-tree-vectorize", "no-tree-pre")
#elif defined(_MSC_VER) && !defined(__clang__)
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* With the extensions of GCC or Clang, loops are unrolled and Arm cores get inline assembly.
 * The bits are those of the plain C99 beside it, which LMSSN_PORTABLE selects. */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(LMSSN_PORTABLE) && (defined(__clang__) || (__GNUC__ >= 8))
#define LMSSN_INLINE __attribute__((always_inline)) static inline
#ifndef __OPTIMIZE_SIZE__
#ifdef __clang__
#define LMSSN_UNROLL_FOURFOLD _Pragma("unroll 4")
#define LMSSN_UNROLL_FULLY _Pragma("unroll")
#else
#define LMSSN_UNROLL_FOURFOLD _Pragma("GCC unroll 4")
#define LMSSN_UNROLL_FULLY _Pragma("GCC unroll 32")
#endif
#endif
/* Arm's VMLA and VMLS round twice, as the plain C does, but compilers rarely use them. */
#if defined(__arm__) && defined(__ARM_FP) && (!defined(__thumb__) || defined(__thumb2__)) && (LMSSN_REAL_BITS == 32)
#define LMSSN_HAS_VMLA
#endif
#else
#define LMSSN_INLINE static inline
#endif
#ifndef LMSSN_UNROLL_FULLY
#define LMSSN_UNROLL_FOURFOLD
#define LMSSN_UNROLL_FULLY
#endif

/* sum + a * b and sum - a * b, each rounded twice */
LMSSN_INLINE lmssn_real_t lmssn_add_product(lmssn_real_t sum, lmssn_real_t a, lmssn_real_t b)
{
    lmssn_real_t result = sum;
#ifdef LMSSN_HAS_VMLA
    __asm__("vmla.f32 %0, %1, %2" : "+t"(result) : "t"(a), "t"(b));
#else
    result += a * b;
#endif
    return result;
}

LMSSN_INLINE lmssn_real_t lmssn_subtract_product(lmssn_real_t sum, lmssn_real_t a, lmssn_real_t b)
{
    lmssn_real_t result = sum;
#ifdef LMSSN_HAS_VMLA
    __asm__("vmls.f32 %0, %1, %2" : "+t"(result) : "t"(a), "t"(b));
#else
    result -= a * b;
#endif
    return result;
}

LMSSN_INLINE lmssn_real_t lmssn_square(lmssn_real_t x)
{
    return x * x;
}

/* offset + weights[0] * x[0] + weights[1] * x[1] + ..., in that order. Arm loads several at once. */
LMSSN_INLINE lmssn_real_t lmssn_add_products(
    lmssn_real_t offset, const lmssn_real_t weights[], const lmssn_real_t x[], lmssn_int32_t count)
{
    lmssn_real_t sum = offset;
    lmssn_int32_t done = 0;
#ifdef LMSSN_HAS_VMLA
    LMSSN_UNROLL_FULLY
    for (; (done + 8) <= count; done += 8) {
        __asm__("vldmia %1, {s0-s7}\n vldmia %2, {s8-s15}\n"
                "vmla.f32 %0, s0, s8\n vmla.f32 %0, s1, s9\n vmla.f32 %0, s2, s10\n vmla.f32 %0, s3, s11\n"
                "vmla.f32 %0, s4, s12\n vmla.f32 %0, s5, s13\n vmla.f32 %0, s6, s14\n vmla.f32 %0, s7, s15"
                : "+t"(sum) : "r"(&weights[done]), "r"(&x[done])
                : "d0", "d1", "d2", "d3", "d4", "d5", "d6", "d7", "memory");
    }
    if ((done + 6) <= count) {
        __asm__("vldmia %1, {s0-s5}\n vldmia %2, {s6-s11}\n"
                "vmla.f32 %0, s0, s6\n vmla.f32 %0, s1, s7\n vmla.f32 %0, s2, s8\n"
                "vmla.f32 %0, s3, s9\n vmla.f32 %0, s4, s10\n vmla.f32 %0, s5, s11"
                : "+t"(sum) : "r"(&weights[done]), "r"(&x[done]) : "d0", "d1", "d2", "d3", "d4", "d5", "memory");
        done += 6;
    } else if ((done + 4) <= count) {
        __asm__("vldmia %1, {s0-s3}\n vldmia %2, {s4-s7}\n"
                "vmla.f32 %0, s0, s4\n vmla.f32 %0, s1, s5\n vmla.f32 %0, s2, s6\n vmla.f32 %0, s3, s7"
                : "+t"(sum) : "r"(&weights[done]), "r"(&x[done]) : "d0", "d1", "d2", "d3", "memory");
        done += 4;
    }
#endif
    LMSSN_UNROLL_FULLY
    for (lmssn_int32_t i = done; i < count; i++) {
        sum = lmssn_add_product(sum, weights[i], x[i]);
    }
    return sum;
}

/* The sum of (offsets[i] + weights[i] * x[i])^2, in that order */
LMSSN_INLINE lmssn_real_t lmssn_sum_of_squares(
    const lmssn_real_t weights[], const lmssn_real_t offsets[], const lmssn_real_t x[], lmssn_int32_t count)
{
    lmssn_real_t sum = (lmssn_real_t)0.0f;
    lmssn_int32_t done = 0;
#ifdef LMSSN_HAS_VMLA
    LMSSN_UNROLL_FULLY
    for (; (done + 8) <= count; done += 8) {
        __asm__("vldmia %1, {s0-s7}\n vldmia %2, {s8-s15}\n vldmia %3, {s16-s23}\n"
                "vmla.f32 s16, s0, s8\n vmla.f32 s17, s1, s9\n vmla.f32 s18, s2, s10\n vmla.f32 s19, s3, s11\n"
                "vmla.f32 s20, s4, s12\n vmla.f32 s21, s5, s13\n vmla.f32 s22, s6, s14\n vmla.f32 s23, s7, s15\n"
                "vmla.f32 %0, s16, s16\n vmla.f32 %0, s17, s17\n vmla.f32 %0, s18, s18\n vmla.f32 %0, s19, s19\n"
                "vmla.f32 %0, s20, s20\n vmla.f32 %0, s21, s21\n vmla.f32 %0, s22, s22\n vmla.f32 %0, s23, s23"
                : "+t"(sum) : "r"(&weights[done]), "r"(&x[done]), "r"(&offsets[done])
                : "d0", "d1", "d2", "d3", "d4", "d5", "d6", "d7", "d8", "d9", "d10", "d11", "memory");
    }
#endif
    LMSSN_UNROLL_FULLY
    for (lmssn_int32_t i = done; i < count; i++) {
        const lmssn_real_t term = lmssn_add_product(offsets[i], weights[i], x[i]);
        sum = lmssn_add_product(sum, term, term);
    }
    return sum;
}

/* A search brings the root within a factor of 2, and Newton's steps refine it. A negative x gives 0. */
static inline lmssn_real_t lmssn_sqrt(lmssn_real_t x)
{
    static const lmssn_real_t factors[6] = {
        (lmssn_real_t)4294967296.0f, (lmssn_real_t)65536.0f, (lmssn_real_t)256.0f,
        (lmssn_real_t)16.0f, (lmssn_real_t)4.0f, (lmssn_real_t)2.0f,
    };
    lmssn_real_t root = (lmssn_real_t)1.0f / factors[0];
    for (lmssn_int32_t i = 0; i < 6; i++) {
        root = (lmssn_square(root * factors[i]) < x) ? (root * factors[i]) : root;
    }
    root *= (lmssn_real_t)1.5f;
    for (lmssn_int32_t i = 0; i < 5; i++) {
        root = (root + (x / root)) * (lmssn_real_t)0.5f;
    }
    return (x > (lmssn_real_t)0.0f) ? root : (lmssn_real_t)0.0f;
}

LMSSN_INLINE lmssn_real_t lmssn_max(lmssn_real_t a, lmssn_real_t b)
{
    return (a < b) ? b : a;
}

/* NaN gives low. */
LMSSN_INLINE lmssn_real_t lmssn_clamp(lmssn_real_t x, lmssn_real_t low, lmssn_real_t high)
{
    const lmssn_real_t floored = (x > low) ? x : low;
    return (floored < high) ? floored : high;
}

LMSSN_INLINE lmssn_real_t lmssn_absolute(lmssn_real_t x)
{
#if defined(__GNUC__) && (LMSSN_REAL_BITS == 32) && !defined(LMSSN_PORTABLE)
    return __builtin_fabsf(x);
#else
    return (x > (lmssn_real_t)0.0f) ? x : ((lmssn_real_t)0.0f - x);
#endif
}

/* lmssn_clamp(x, -limit, limit), with one comparison where x is inside */
LMSSN_INLINE lmssn_real_t lmssn_clamp_magnitude(lmssn_real_t x, lmssn_real_t limit)
{
    lmssn_real_t result = x;
    if (!(lmssn_absolute(x) < limit)) {
        result = (x > (lmssn_real_t)0.0f) ? limit : -limit;
    }
    return result;
}

/* Zero times infinity or NaN is NaN, for which no comparison holds. */
LMSSN_INLINE lmssn_bool_t lmssn_invalid(lmssn_real_t x)
{
    return !((x * (lmssn_real_t)0.0f) <= (lmssn_real_t)0.0f);
}

/* Turns -0 into +0. */
LMSSN_INLINE lmssn_real_t lmssn_canonical(lmssn_real_t x)
{
    return x + (lmssn_real_t)0.0f;
}

#endif
