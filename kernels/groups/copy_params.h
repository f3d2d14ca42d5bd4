#pragma once

#include "convert/repack_params.h"
#include "groups/params.h"

namespace tilery {

/// An element that is longer than a part holds both. A real one is its own part.
struct ElementForm {
  int bytes;
  int part_bytes;
};

/// All in the caller's terms.
struct CopyGroupsParams {
  static constexpr int resident_ctas = 4;
  static constexpr int shared_bytes = 17 << 10;

  struct Input {
    ElementForm element;
    bool is_expanded;
    bool transposes;  // These two are as in RepackCopy.
    u32 negated;
    char* copies;
    i64 group_stride_bytes;
    i64 row_stride_bytes;
    u32 ctas;  // Of each group. They take its tiles in turn.
  };

  const GroupDescription* groups;
  const ImaginaryDescription* imaginary;  // May be null.
  GroupDescription* copied;
  ComplexGroup* complex;  // Null for real products.
  int most_m;
  int most_n;
  int most_k;
  Divider group_ctas;
  Input inputs[2];
  ElementForm d;
  ElementForm c;
  ElementForm bias;
};

}  // namespace tilery
