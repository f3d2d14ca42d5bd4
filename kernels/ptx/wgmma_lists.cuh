// An asm statement has to name each register. These macros spell the lists of an MMA's accumulators.
#pragma once

// clang-format off
#define TILERY_NAMES_FIRST(unused) "%0, %1, %2, %3"
#define TILERY_NAMES_MORE(unused, a, b, c, e) ", %" #a ", %" #b ", %" #c ", %" #e
#define TILERY_VALUES_FIRST(kind) kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3])
#define TILERY_VALUES_MORE(kind, a, b, c, e) , kind(d[a]), kind(d[b]), kind(d[c]), kind(d[e])

#define TILERY_LIST_4(f, x) f##_FIRST(x)
#define TILERY_LIST_8(f, x) TILERY_LIST_4(f, x) f##_MORE(x, 4, 5, 6, 7)
#define TILERY_LIST_12(f, x) TILERY_LIST_8(f, x) f##_MORE(x, 8, 9, 10, 11)
#define TILERY_LIST_16(f, x) TILERY_LIST_12(f, x) f##_MORE(x, 12, 13, 14, 15)
#define TILERY_LIST_20(f, x) TILERY_LIST_16(f, x) f##_MORE(x, 16, 17, 18, 19)
#define TILERY_LIST_24(f, x) TILERY_LIST_20(f, x) f##_MORE(x, 20, 21, 22, 23)
#define TILERY_LIST_28(f, x) TILERY_LIST_24(f, x) f##_MORE(x, 24, 25, 26, 27)
#define TILERY_LIST_32(f, x) TILERY_LIST_28(f, x) f##_MORE(x, 28, 29, 30, 31)
#define TILERY_LIST_36(f, x) TILERY_LIST_32(f, x) f##_MORE(x, 32, 33, 34, 35)
#define TILERY_LIST_40(f, x) TILERY_LIST_36(f, x) f##_MORE(x, 36, 37, 38, 39)
#define TILERY_LIST_44(f, x) TILERY_LIST_40(f, x) f##_MORE(x, 40, 41, 42, 43)
#define TILERY_LIST_48(f, x) TILERY_LIST_44(f, x) f##_MORE(x, 44, 45, 46, 47)
#define TILERY_LIST_52(f, x) TILERY_LIST_48(f, x) f##_MORE(x, 48, 49, 50, 51)
#define TILERY_LIST_56(f, x) TILERY_LIST_52(f, x) f##_MORE(x, 52, 53, 54, 55)
#define TILERY_LIST_60(f, x) TILERY_LIST_56(f, x) f##_MORE(x, 56, 57, 58, 59)
#define TILERY_LIST_64(f, x) TILERY_LIST_60(f, x) f##_MORE(x, 60, 61, 62, 63)
#define TILERY_LIST_72(f, x) TILERY_LIST_64(f, x) f##_MORE(x, 64, 65, 66, 67) f##_MORE(x, 68, 69, 70, 71)
#define TILERY_LIST_80(f, x) TILERY_LIST_72(f, x) f##_MORE(x, 72, 73, 74, 75) f##_MORE(x, 76, 77, 78, 79)
#define TILERY_LIST_88(f, x) TILERY_LIST_80(f, x) f##_MORE(x, 80, 81, 82, 83) f##_MORE(x, 84, 85, 86, 87)
#define TILERY_LIST_96(f, x) TILERY_LIST_88(f, x) f##_MORE(x, 88, 89, 90, 91) f##_MORE(x, 92, 93, 94, 95)
#define TILERY_LIST_104(f, x) TILERY_LIST_96(f, x) f##_MORE(x, 96, 97, 98, 99) f##_MORE(x, 100, 101, 102, 103)
#define TILERY_LIST_112(f, x) TILERY_LIST_104(f, x) f##_MORE(x, 104, 105, 106, 107) f##_MORE(x, 108, 109, 110, 111)
#define TILERY_LIST_120(f, x) TILERY_LIST_112(f, x) f##_MORE(x, 112, 113, 114, 115) f##_MORE(x, 116, 117, 118, 119)
#define TILERY_LIST_128(f, x) TILERY_LIST_120(f, x) f##_MORE(x, 120, 121, 122, 123) f##_MORE(x, 124, 125, 126, 127)
#define TILERY_REGISTERS(count) TILERY_LIST_##count(TILERY_NAMES, )
#define TILERY_OPERANDS(kind, count) TILERY_LIST_##count(TILERY_VALUES, kind)

// Those of a second strip, which follow as many of the first.
#define TILERY_FROM_32 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define TILERY_FROM_48 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TILERY_FROM_64 "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define TILERY_FROM_80 "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define TILERY_FROM_96 "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define TILERY_FROM_112 "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define TILERY_SECOND_32 TILERY_FROM_32 ", " TILERY_FROM_48
#define TILERY_SECOND_48 TILERY_FROM_48 ", " TILERY_FROM_64 ", " TILERY_FROM_80
#define TILERY_SECOND_64 TILERY_FROM_64 ", " TILERY_FROM_80 ", " TILERY_FROM_96 ", " TILERY_FROM_112

// Gives `f` each count of accumulators, which is also the number of the next operand, and the seven numbers after it.
#define TILERY_FOR_EACH_COUNT(f) \
  f(4, 5, 6, 7, 8, 9, 10, 11) f(8, 9, 10, 11, 12, 13, 14, 15) \
  f(12, 13, 14, 15, 16, 17, 18, 19) f(16, 17, 18, 19, 20, 21, 22, 23) \
  f(20, 21, 22, 23, 24, 25, 26, 27) f(24, 25, 26, 27, 28, 29, 30, 31) \
  f(28, 29, 30, 31, 32, 33, 34, 35) f(32, 33, 34, 35, 36, 37, 38, 39) \
  f(36, 37, 38, 39, 40, 41, 42, 43) f(40, 41, 42, 43, 44, 45, 46, 47) \
  f(44, 45, 46, 47, 48, 49, 50, 51) f(48, 49, 50, 51, 52, 53, 54, 55) \
  f(52, 53, 54, 55, 56, 57, 58, 59) f(56, 57, 58, 59, 60, 61, 62, 63) \
  f(60, 61, 62, 63, 64, 65, 66, 67) f(64, 65, 66, 67, 68, 69, 70, 71) \
  f(72, 73, 74, 75, 76, 77, 78, 79) f(80, 81, 82, 83, 84, 85, 86, 87) \
  f(88, 89, 90, 91, 92, 93, 94, 95) f(96, 97, 98, 99, 100, 101, 102, 103) \
  f(104, 105, 106, 107, 108, 109, 110, 111) f(112, 113, 114, 115, 116, 117, 118, 119) \
  f(120, 121, 122, 123, 124, 125, 126, 127) f(128, 129, 130, 131, 132, 133, 134, 135)
// clang-format on
