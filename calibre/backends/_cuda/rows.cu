
// The rows of a matrix, read in place by strides. launcher.py makes these arguments.
//
// Scores are shaped (outer, width, inner), so there are n = outer * inner rows. `lanes` threads
// share a row: 1, a warp or the whole block.

#define MATRIX_PARAMETERS                                                                \
  const T* x, i64 n, i32 width, i64 inner, i64 outer_step, i64 class_step, i64 inner_step, i32 lanes
#define MATRIX x, n, width, inner, outer_step, class_step, inner_step, lanes
#define TILE 4  // scores that a lane loads together, so that their waits for memory overlap

// One thread's share of a row, and its iterator over the rows.
template <class T, class R> struct Row {
  const T* x;
  i64 n, inner, outer_step, class_step, inner_step;
  i32 width, lanes, lane;
  i64 number, outer, place;  // number = outer * inner + place
  i64 outer_stride, place_stride;

  __device__ Row(MATRIX_PARAMETERS)
      : x(x), n(n), inner(inner), outer_step(outer_step), class_step(class_step),
        inner_step(inner_step), width(width), lanes(lanes), lane(threadIdx.x % lanes) {
    const i32 rows_a_block = BLOCK / lanes;
    const i64 stride = (i64)gridDim.x * rows_a_block;
    number = (i64)blockIdx.x * rows_a_block + threadIdx.x / lanes;
    outer = number / inner;
    place = number - outer * inner;
    outer_stride = stride / inner;
    place_stride = stride - outer_stride * inner;
  }

  // Go to this thread's next row. Carrying spares a division of 64-bit integers.
  __device__ void advance() {
    outer += outer_stride;
    place += place_stride;
    if (place >= inner) {
      place -= inner;
      ++outer;
    }
    number = outer * inner + place;
  }

  __device__ const T* start() const { return x + outer * outer_step + place * inner_step; }
  __device__ R operator[](i64 k) const { return as_lane<R>(decoded(start()[k * class_step])); }

  // Return where class k of this row lies in a contiguous array of the scores' shape.
  __device__ i64 offset(i64 k) const { return (outer * width + k) * inner + place; }

  // Call visit(k, score) for each of this lane's classes.
  template <class Visit> __device__ void each(Visit visit) const {
    const i64 step = lanes * class_step;
    const T* next = start() + lane * class_step;
#pragma unroll 1
    for (u32 first = lane; first < width; first += TILE * lanes) {  // each tile
      T tile[TILE];
#pragma unroll
      for (i32 j = 0; j < TILE; ++j) {
        if (first + j * lanes < width) tile[j] = next[j * step];
      }
#pragma unroll
      for (i32 j = 0; j < TILE; ++j) {
        if (first + j * lanes < width) visit(first + j * lanes, as_lane<R>(decoded(tile[j])));
      }
      next += TILE * step;
    }
  }

  // Combine a value from each thread of the row, and give all of them the result. Floats are not
  // widened: below a few hundred classes, float64 would cost more than the row's own work.
  template <class V, class Op> __device__ V across(V value, Op op) const {
    if (lanes == 1) return value;
    return lanes == 32 ? across_warp(value, op) : across_block(value, op);
  }

  __device__ R greatest() const {
    R top = -infinity<R>();
    each([&](u32, R score) { top = fmax(top, score); });
    return across(top, Greatest());
  }
};

#define EACH_ROW(row) for (Row<T, R> row(MATRIX); row.number < n; row.advance())
// Where each thread has a row, this also visits rows past the end, to keep the warp whole.
#define EACH_ROW_BY_WARP(row) \
  for (Row<T, R> row(MATRIX); row.number - (lanes == 1 ? LANE : 0) < n; row.advance())

// A row's greatest score, and the first class that holds it.
template <class R> struct Top {
  R score = -infinity<R>();
  u32 column = 0;

  __device__ void add(u32 k, R value) {
    if (rank_of(value) > rank_of(score)) {
      score = value;
      column = k;
    }
  }

  template <class T> __device__ void join(const Row<T, R>& row) {
    const R lane_top = score;
    score = row.across(lane_top, Greatest());
    column = row.across(rank_of(lane_top) == rank_of(score) ? column : row.width, Least());
  }
};

// The sum of exp(u) over a row whose greatest u is 0. The 1 of that class is kept out, since on a
// confident row it would round away the other classes, on which the loss and its slope depend.
template <class R> struct Mass {
  Total<R> below = {};
  i32 n_tops = 0;

  // Add a class, and return its exp(u).
  __device__ R add(R u) {
    const R term = exp(u);
    n_tops += u >= 0;
    below.add(u >= 0 ? 0 : term);
    return term;
  }

  // Return the sum less 1.
  template <class T> __device__ R others(const Row<T, R>& row) const {
    return row.across(below.sum, Sum()) + (row.across(n_tops, Sum()) - 1);
  }
};
