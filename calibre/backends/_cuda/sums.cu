
// Fused passes, which read each row once and write a few sums for each block. Their definitions
// are in _reference/.

#define NEVER -1e150
#define LEAST_EXPONENT -708.0
#define BIN_CELLS 1024

// Write the block's total of each of the threads' N sums. All threads must call it.
template <i32 N> __device__ void write_partials(const double (&sums)[N], double* partials) {
  __shared__ double by_warp[N][BLOCK / 32];
#pragma unroll
  for (i32 k = 0; k < N; ++k) {
    double sum = sums[k];
    for (i32 gap = 16; gap > 0; gap /= 2) sum += __shfl_down_sync(ALL_LANES, sum, gap);
    if (LANE == 0) by_warp[k][threadIdx.x / 32] = sum;
  }
  __syncthreads();
  if (threadIdx.x < N) {
    double sum = 0.0;
    for (i32 warp = 0; warp < BLOCK / 32; ++warp) sum += by_warp[threadIdx.x][warp];
    partials[(i64)blockIdx.x * N + threadIdx.x] = sum;
  }
}

template <class T>
__global__ void count_nonzero(const T* values, i64 n, double* partials) {
  double sums[1] = {0.0};
  EACH(i, n) sums[0] += wide(values[i]) != 0.0;
  write_partials(sums, partials);
}

// form is 0 for AS_GIVEN, 1 for LOG_ODDS and 2 for LOG_SIDES.
template <class T, class Y>
__global__ void logistic_sums(const T* x, const Y* y, OPTIONAL const double* w, i64 n, i32 form,
                              double low, double high, double e, double centre_u, double centre_v,
                              double scale_u, double scale_v, double theta_0, double theta_u,
                              double theta_v, double target_0, double target_1, double* partials) {
  double sums[10] = {};
  EACH(i, n) {
    const double s = clamp(wide(x[i]), low, high), weight = w ? w[i] : 1.0;
    double u = form == 0 ? s : log(form == 1 ? (s + e) / (1.0 - s + e) : s + e), v = 0.0;
    u = (u - centre_u) / scale_u;
    if (form == 2) v = (-(e > 0.0 ? log(1.0 - s + e) : log1p(-s)) - centre_v) / scale_v;
    const double z = theta_0 + theta_u * u + theta_v * v;
    const double odds = exp(-fabs(z)), tail = odds / (1.0 + odds);
    const double miss = (z > 0.0 ? 1.0 : 0.0) - (target_0 + (target_1 - target_0) * wide(y[i]));
    const double slope = weight * (miss + (z > 0.0 ? -tail : tail));
    const double curve = weight * (tail - tail * tail);
    sums[0] += weight * (log1p(odds) + miss * z);
    sums[1] += slope;
    sums[2] += slope * u;
    sums[3] += slope * v;
    sums[4] += curve;
    sums[5] += curve * u;
    sums[6] += curve * v;
    sums[7] += curve * u * u;
    sums[8] += curve * u * v;
    sums[9] += curve * v * v;
  }
  write_partials(sums, partials);
}

// A matrix is read in place, by its strides. `lanes` threads share a row: 32 where rows are wide
// and contiguous, and otherwise 1. Either way neighbouring threads read neighbouring memory.
#define EACH_ROW(row, lane, n, lanes)                                                \
  for (i64 item = FIRST_ITEM, lane = item % (lanes), row = item / (lanes); row < (n); \
       row += (i64)gridDim.x * BLOCK / (lanes))

struct Greatest {
  __device__ double operator()(double a, double b) const { return a > b || a != a ? a : b; }
};

// Combine the values of the threads that share a row, and give each of them the result.
template <class Op> __device__ inline double across_row(double value, i32 lanes, Op op) {
  for (i32 gap = lanes / 2; gap > 0; gap /= 2) value = op(value, __shfl_xor_sync(ALL_LANES, value, gap));
  return value;
}

__device__ inline double as_logit(double score, i32 logits, double smoothing) {
  if (logits) return score;
  const double p = clamp(score, 0.0, 1.0) + smoothing;
  return p > 0.0 ? log(p) : NEVER;
}

template <class T>
__global__ void softmax_sums(const T* x, i64 n, i64 width, i64 row_step, i64 column_step, i32 lanes,
                             const i64* y, OPTIONAL const double* w, i32 logits, double smoothing,
                             double beta, double* partials) {
  double sums[8] = {};
  EACH_ROW(row, lane, n, lanes) {
    const T* scores = x + row * row_step;
    double top = wide(scores[0]);
    for (i64 k = lane; k < width; k += lanes) top = Greatest()(top, wide(scores[k * column_step]));
    top = as_logit(across_row(top, lanes, Greatest()), logits, smoothing);
    double moments[5] = {};
    for (i64 k = lane; k < width; k += lanes) {
      const double u = (as_logit(wide(scores[k * column_step]), logits, smoothing) - top) * beta;
      if (!(u > LEAST_EXPONENT)) continue;
      double term = exp(u);
#pragma unroll
      for (i32 power = 0; power < 5; ++power, term *= u) moments[power] += term;
    }
#pragma unroll
    for (i32 power = 0; power < 5; ++power) moments[power] = across_row(moments[power], lanes, Sum());
    if (lane != 0) continue;

    const double weight = w ? w[row] : 1.0;
    double own = as_logit(wide(scores[y[row] * column_step]), logits, smoothing) - top;
    own = own < NEVER ? NEVER : own;
    if (own == NEVER) {
      sums[7] += weight > 0.0;
      continue;
    }
    own *= beta;
    const double mass = moments[0], mean = moments[1] / mass, square = mean * mean;
    const double variance = moments[2] / mass - square;
    const double skew = moments[3] / mass - mean * (3.0 * variance + square);
    const double peak = moments[4] / mass - 3.0 * variance * variance -
                        mean * (4.0 * skew + mean * (6.0 * variance + square));
    sums[0] += weight * (log(mass) - own);
    sums[1] += weight * (mean - own);
    sums[2] += weight * variance;
    sums[3] += weight * skew;
    sums[4] += weight * peak;
    sums[5] += weight * own;
    sums[6] += weight;
  }
  write_partials(sums, partials);
}

// Write each row's sum, its greatest value, and the first column that holds that.
template <class T>
__global__ void row_summary(const T* x, i64 n, i64 width, i64 row_step, i64 column_step, i32 lanes,
                            double* total, double* greatest, i64* column) {
  EACH_ROW(row, lane, n, lanes) {
    const T* scores = x + row * row_step;
    double sum = 0.0, top = wide(scores[0]);
    i64 best = 0;
    for (i64 k = lane; k < width; k += lanes) {
      const double value = wide(scores[k * column_step]);
      sum += value;
      if (value > top) top = value, best = k;
    }
    sum = across_row(sum, lanes, Sum());
    const double overall = across_row(top, lanes, Greatest());
    const double first = across_row((double)(top == overall ? best : width), lanes, Least());
    if (lane == 0) total[row] = sum, greatest[row] = overall, column[row] = (i64)first;
  }
}

// Add weight, weighted target, weighted score and a count into sums[sum, bin], for at most
// BIN_CELLS bins. A block keeps as many copies of the table as fit in its shared memory, so that
// with few bins no two threads of a warp wait for one cell.
template <class T, class Y>
__global__ void binned_sums(const T* x, const Y* y, OPTIONAL const double* w, i64 n,
                            const double* edges, i32 n_bins, double* sums) {
  __shared__ double table[4][BIN_CELLS];
  const i32 copies = BIN_CELLS / n_bins < BLOCK ? BIN_CELLS / n_bins : BLOCK;
  for (i32 cell = threadIdx.x; cell < 4 * BIN_CELLS; cell += BLOCK) {
    table[cell / BIN_CELLS][cell % BIN_CELLS] = 0.0;
  }
  __syncthreads();
  EACH(i, n) {
    const double value = wide(x[i]), weight = w ? w[i] : 1.0;
    if (!(weight > 0.0)) continue;
    i32 low = 0, high = n_bins - 1;
    while (low < high) {
      const i32 middle = (low + high) / 2;
      if (edges[middle] <= value) low = middle + 1;
      else high = middle;
    }
    const i32 cell = low * copies + threadIdx.x % copies;
    atomicAdd(&table[0][cell], weight);
    atomicAdd(&table[1][cell], weight * wide(y[i]));
    atomicAdd(&table[2][cell], weight * value);
    atomicAdd(&table[3][cell], 1.0);
  }
  __syncthreads();
  for (i32 at = threadIdx.x; at < 4 * n_bins; at += BLOCK) {
    double sum = 0.0;
    for (i32 copy = 0; copy < copies; ++copy) sum += table[at / n_bins][at % n_bins * copies + copy];
    if (sum != 0.0) atomicAdd(sums + at, sum);
  }
}
