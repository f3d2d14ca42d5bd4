#include "tilery/tensor.h"

#include "core/text.h"
#include "refusal.h"

namespace tilery {
namespace {

TEST(TensorView, IsDenseAndRowMajorByDefault) {
  EXPECT_EQ(TensorView(nullptr, bf16, {2, 3, 5}).strides, (Dims{15, 5, 1}));
  EXPECT_EQ(TensorView(nullptr, bf16, {2, 0, 5}).strides, (Dims{5, 5, 1}));
}

TEST(TensorView, TransposesItsLastTwoAxes) {
  const TensorView view = TensorView(nullptr, bf16, {2, 3, 5}).transposed();
  EXPECT_EQ(view.shape, (Dims{2, 5, 3}));
  EXPECT_EQ(view.strides, (Dims{15, 1, 5}));
  EXPECT_THAT([] { return TensorView(nullptr, bf16, {4}).transposed(); }, is_refused_with("two axes"));
}

TEST(TensorView, RemembersThatItsAddressWasConst) {
  float value = 0;
  EXPECT_TRUE(TensorView(&value, fp32, {1}).writable);
  EXPECT_FALSE(TensorView(static_cast<const float*>(&value), fp32, {1}).writable);
}

TEST(Dims, RefusesANinthAxis) {
  Dims full{1, 2, 3, 4, 5, 6, 7, 8};
  EXPECT_THAT([&] { full.push_back(9); }, is_refused_with("9 axes"));
  EXPECT_THAT([] { return Dims({1, 2, 3, 4, 5, 6, 7, 8, 9}); }, is_refused_with("at most 8"));
}

TEST(Text, NamesAreReadBack) {
  for (const DType dtype : {bf16, fp16, fp32, fp64}) EXPECT_EQ(parse_dtype(concat(dtype), "a"), dtype);
  EXPECT_EQ(parse_activation("silu"), Activation::silu);
  EXPECT_EQ(parse_raster("along_n"), Raster::along_n);
  EXPECT_THAT([] { parse_activation("tanh"); }, is_refused_with("\"tanh\", but must be none, relu, gelu or silu"));
}

TEST(Text, BytesTakeTheLargestUnit) {
  EXPECT_EQ(concat(Bytes{1000}), "1000 bytes");
  EXPECT_EQ(concat(Bytes{1.5 * (1 << 30)}), "1.5 GiB");
}

}  // namespace
}  // namespace tilery
