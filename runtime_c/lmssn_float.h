/* lmssn runtime: keeps floating-point results the same on every compiler and core.
 * The including file defines the types lmssn_real_t, lmssn_int32_t and lmssn_bool_t, and LMSSN_REAL_BITS. */
#ifndef LMSSN_FLOAT_H
#define LMSSN_FLOAT_H

#include <float.h>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__)
#error "This code needs IEEE arithmetic: compile it without -ffast-math or -fassociative-math."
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
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* sum + a * b and sum - a * b, each rounded twice. Arm's VMLA and VMLS do just that, but compilers rarely use them. */
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && (LMSSN_REAL_BITS == 32) && !defined(LMSSN_PORTABLE)
#define LMSSN_HAS_VMLA
#endif

static inline lmssn_real_t lmssn_add_product(lmssn_real_t sum, lmssn_real_t a, lmssn_real_t b)
{
    lmssn_real_t result = sum;
#ifdef LMSSN_HAS_VMLA
    __asm__("vmla.f32 %0, %1, %2" : "+t"(result) : "t"(a), "t"(b));
#else
    result += a * b;
#endif
    return result;
}

static inline lmssn_real_t lmssn_subtract_product(lmssn_real_t sum, lmssn_real_t a, lmssn_real_t b)
{
    lmssn_real_t result = sum;
#ifdef LMSSN_HAS_VMLA
    __asm__("vmls.f32 %0, %1, %2" : "+t"(result) : "t"(a), "t"(b));
#else
    result -= a * b;
#endif
    return result;
}

/* sum + a[0] * b[0] + a[1] * b[1] + ..., in that order, for 8 * eights products. Arm loads eight at once. */
static inline lmssn_real_t lmssn_add_products(
    lmssn_real_t sum, const lmssn_real_t a[], const lmssn_real_t b[], lmssn_int32_t eights)
{
    lmssn_real_t result = sum;
#ifdef LMSSN_HAS_VMLA
    const lmssn_real_t *next_a = a;
    const lmssn_real_t *next_b = b;
    lmssn_int32_t left = eights;
    __asm__("1: vldmia %1!, {s0-s7}\n vldmia %2!, {s8-s15}\n"
            "vmla.f32 %0, s0, s8\n vmla.f32 %0, s1, s9\n vmla.f32 %0, s2, s10\n vmla.f32 %0, s3, s11\n"
            "vmla.f32 %0, s4, s12\n vmla.f32 %0, s5, s13\n vmla.f32 %0, s6, s14\n vmla.f32 %0, s7, s15\n"
            "subs %3, %3, #1\n bne 1b"
            : "+t"(result), "+r"(next_a), "+r"(next_b), "+r"(left)
#ifdef __clang__
            :
            : "memory",
#else
            : "m"(*(const float(*)[])a), "m"(*(const float(*)[])b)
            :
#endif
            "d0", "d1", "d2", "d3", "d4", "d5", "d6", "d7", "cc");
#else
    for (lmssn_int32_t i = 0; i < (8 * eights); i++) {
        result += a[i] * b[i];
    }
#endif
    return result;
}

/* NaN gives low. */
static inline lmssn_real_t lmssn_clamp(lmssn_real_t x, lmssn_real_t low, lmssn_real_t high)
{
    const lmssn_real_t floored = (x > low) ? x : low;
    return (floored < high) ? floored : high;
}

static inline lmssn_real_t lmssn_absolute(lmssn_real_t x)
{
#if defined(__GNUC__) && (LMSSN_REAL_BITS == 32) && !defined(LMSSN_PORTABLE)
    return __builtin_fabsf(x);
#else
    return (x > (lmssn_real_t)0.0f) ? x : ((lmssn_real_t)0.0f - x);
#endif
}

/* Zero times infinity or NaN is NaN, for which no comparison holds. */
static inline lmssn_bool_t lmssn_invalid(lmssn_real_t x)
{
    return !((x * (lmssn_real_t)0.0f) <= (lmssn_real_t)0.0f);
}

/* Turns -0 into +0. */
static inline lmssn_real_t lmssn_canonical(lmssn_real_t x)
{
    return x + (lmssn_real_t)0.0f;
}

#endif
