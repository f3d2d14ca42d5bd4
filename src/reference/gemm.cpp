#include "reference/gemm.h"

#include <numeric>
#include <vector>

#include "reference/blocks.h"
#include "reference/epilogue.h"
#include "reference/product.h"

namespace tilery::reference {
namespace {

std::vector<std::int64_t> consecutive(std::int64_t first, std::int64_t count) {
  std::vector<std::int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

void compute(const GemmOperands& operands, const Block& block) {
  const auto rows = consecutive(block.first_row, block.rows);
  const auto columns = consecutive(block.first_column, block.columns);
  BlockProduct product(matrix_at(operands.a, block.batch), matrix_at(operands.b, block.batch), operands.a.shape[-1],
                       rows, columns);
  while (product.advance()) {
  }

  const Epilogue epilogue(operands, block.batch);
  const Matrix d = matrix_at(operands.d, block.batch);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t j = 0; j < columns.size(); ++j) {
      const Terms terms = epilogue.terms(rows[i], columns[j], product.sum(i, j));
      d.set(rows[i], columns[j], activate(operands.activation, terms.total()));
    }
  }
}

}  // namespace

void gemm(const GemmOperands& operands) {
  if (operands.d.empty()) return;
  const Dims& shape = operands.d.shape;
  for_each_block(batch_count(shape), shape[-2], shape[-1], operands.a.shape[-1],
                 [&](const Block& block) { compute(operands, block); });
}

}  // namespace tilery::reference
