#pragma once

#include "parts/epilogue.cuh"
#include "ptx/doubles.cuh"

namespace tilery {

/// Turns a warp's sums into d = activation(alpha * sums + beta * c + bias), with everything in fp64, and stores it. The
/// lanes of a quad hold 64 bytes of a row, and eight quads as much of a column. So each goes to global memory itself.
template <class Sums, Activation Act, bool Grouped>
class DoubleEpilogue {
 public:
  TILERY_DEVICE DoubleEpilogue(const EpilogueParams& params, const BatchShape& batch, Staging& staging)
      : p_(&params), batch_(batch), staging_(staging) {}

  TILERY_DEVICE void begin(const EpilogueParams& params, Corner corner) {
    p_ = &params;
    corner_ = corner;
  }

  /// Whether any of the warp's sums belong to the matrix.
  [[nodiscard]] TILERY_DEVICE bool inside() const { return corner_.row < p_->rows && corner_.column < p_->columns; }

  /// A run at a time. Unrolled, the loads of all would be issued first, and spill.
  TILERY_DEVICE void store(const Sums& sums, bool /*last*/) const {
    TILERY_ROLLED
    for (int run = 0; run < runs; ++run) {
      const double alpha = factor(p_->fp64_alpha, p_->alphas);
      Run values;
      select(values, sums, run);
#pragma unroll
      for (double& value : values) value *= alpha;
      if (p_->c.data != nullptr) add(values, factor(p_->fp64_beta, p_->betas), place(matrix(p_->c), run));
      if (p_->bias != nullptr) add(values, 1, place(bias(), run));
      activate_all(values);
      send(values, place(matrix(p_->d), run));
    }
  }

  /// Nothing is ever left on its way.
  TILERY_DEVICE void drain() const {}

 private:
  // A run is what a lane holds of 64 columns of one row.
  static constexpr int run_columns = smaller(Sums::columns, 64);
  static constexpr int run_values = run_columns / 4;
  static constexpr int runs = Sums::size / run_values;
  using Run = double[run_values];

  struct Matrix {
    const char* data;
    i64 row_stride_bytes;
    i64 column_stride_bytes;
  };

  /// Of a run in a matrix.
  struct Place {
    TILERY_DEVICE static constexpr int column(int index) { return index / 2 * 8 + index % 2; }
    [[nodiscard]] TILERY_DEVICE bool has(int index) const { return column(index) < columns; }
    [[nodiscard]] TILERY_DEVICE char* at(int index) const { return first + column(index) * stride_bytes; }

    char* first;
    i64 stride_bytes;
    int columns;  // From the first to the end of the row, if there is one.
  };

  TILERY_DEVICE static constexpr int strip_of(int run) { return run / 2 % Sums::strips; }
  TILERY_DEVICE static constexpr int first_column(int run) { return run / (2 * Sums::strips) * run_columns; }

  [[nodiscard]] TILERY_DEVICE Matrix matrix(const StridedMatrix& of) const {
    return {of.data + batch_.offset(corner_.batch, of.batch_stride_bytes), of.row_stride_bytes, of.column_stride_bytes};
  }

  [[nodiscard]] TILERY_DEVICE Matrix bias() const {
    return {p_->bias, p_->bias_by_row ? p_->bias_stride_bytes : 0, p_->bias_by_row ? 0 : p_->bias_stride_bytes};
  }

  [[nodiscard]] TILERY_DEVICE double factor(double common, const StridedVector& each) const {
    return Grouped ? ptx::load_double_if(true, each.data + corner_.batch.number * each.stride_bytes) : common;
  }

  [[nodiscard]] TILERY_DEVICE Place place(const Matrix& in, int run) const {
    const int row = corner_.row + strip_of(run) * Sums::strip_distance + run % 2 * 8 + lane_row();
    const int column = corner_.column + first_column(run) + lane_column();
    return {const_cast<char*>(in.data) + row * in.row_stride_bytes + column * in.column_stride_bytes,
            in.column_stride_bytes, row < p_->rows ? p_->columns - column : 0};
  }

  /// Registers cannot be indexed at run time, so this goes through all runs.
  TILERY_DEVICE static void select(Run& to, const Sums& sums, int run) {
#pragma unroll
    for (int candidate = 0; candidate < runs; ++candidate) {
#pragma unroll
      for (int i = 0; i < run_values; ++i) {
        const int block = Sums::index(strip_of(candidate), first_column(candidate) + i / 2 * 8);
        if (candidate == 0 || candidate == run) to[i] = sums.values[block + candidate % 2 * 2 + i % 2];
      }
    }
  }

  TILERY_DEVICE static void add(Run& values, double weight, const Place& from) {
#pragma unroll
    for (int i = 0; i < run_values; ++i)
      values[i] = ptx::fma(weight, ptx::load_double_if(from.has(i), from.at(i)), values[i]);
  }

  TILERY_DEVICE void send(const Run& values, const Place& to) const {
    // Where TMA could store the sums, pairs are aligned, and none lies across the end of a row.
    if (p_->d_lines == Lines::rows && p_->tma_rows > 0 && corner_.column + Sums::columns <= p_->tma_columns) {
#pragma unroll
      for (int i = 0; i < run_values; i += 2)
        ptx::store_doubles_if(to.has(i), to.first + Place::column(i) * sizeof(double), values + i);
    } else {
#pragma unroll
      for (int i = 0; i < run_values; ++i) ptx::store_double_if(to.has(i), to.at(i), values[i]);
    }
  }

  /// As the CPU spells them.
  TILERY_DEVICE static double smooth(double x) {
    constexpr double root_of_2 = 1.4142135623730951;
    return Act == Activation::gelu ? x * (erfc(-x / root_of_2) / 2) : x / (1 + exp(-x));
  }

  /// A costly one loops over the staging memory, so that its code exists once.
  TILERY_DEVICE void activate_all(Run& values) const {
    static_assert(!is_gated(Act) && sizeof(Run) * warp_threads <= sizeof(Staging));
    if constexpr (is_costly(fp64, Act)) {
      double* const mine = reinterpret_cast<double*>(&staging_) + ptx::lane_index();
#pragma unroll
      for (int i = 0; i < run_values; ++i) mine[i * warp_threads] = values[i];
      TILERY_ROLLED
      for (int i = 0; i < run_values; ++i) mine[i * warp_threads] = smooth(mine[i * warp_threads]);
#pragma unroll
      for (int i = 0; i < run_values; ++i) values[i] = mine[i * warp_threads];
    } else if constexpr (Act == Activation::relu) {
#pragma unroll
      for (double& value : values) value = value < 0 ? 0 : value;
    }
  }

  const EpilogueParams* p_;
  const BatchShape& batch_;
  Staging& staging_;
  Corner corner_{};
};

template <class Sums, DType Output, Activation Act, EpilogueForm F>
using EpilogueFor = Either<Output == fp64, DoubleEpilogue<Sums, Act, F.grouped>, Epilogue<Sums, Output, Act, F>>;

}  // namespace tilery
