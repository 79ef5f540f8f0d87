
// Vector and matrix scaling, as defined in _reference/scaling.py.
//
// `map` holds the smoothing, beta, floor and scale, then the slopes, then the intercepts. A row
// keeps five numbers between kernels, from which any of its entries can be worked out again, so
// vector scaling needs no temporary of the matrix's size.

struct RowNorms {
  double top;     // the greatest logit
  double given;   // the log-sum-exp of the logits less that, where they are smoothed
  double first;   // the log-sum-exp that makes x
  double second;  // that of the final logits
  double weight;  // times the label's share on classes that are not masked
};

__device__ inline double shifted_logit(double score, i32 logits, const double* map, double top) {
  return as_logit(score, logits, map[0]) - top;
}

// Return beta * log(p + smoothing), up to a constant of the row, for a class that is not masked.
__device__ inline double tempered(double shifted, i32 logits, const double* map, double given) {
  return map[1] * (logits && map[0] > 0.0 ? log(exp(shifted - given) + map[0]) : shifted);
}

struct Entry {
  bool open;  // not masked
  double x, f, z;
};

__device__ inline Entry entry_of(double score, i32 logits, const double* map, i64 width, i64 k,
                                 const RowNorms& norms, const double* cross) {
  const double shifted = shifted_logit(score, logits, map, norms.top);
  if (!(shifted > NEVER)) return Entry{false, 0.0, map[2], 0.0};
  const double x = tempered(shifted, logits, map, norms.given) - norms.first;
  const double f = x < map[2] ? map[2] : x;
  const double z = map[3] * x + map[4 + k] * f + map[4 + width + k] + (cross ? cross[k] : 0.0);
  return Entry{true, x, f, z};
}

template <class S>
__device__ inline double label_of(const i64* y, const S* soft, i64 row, i64 width, i64 k) {
  return y ? (y[row] == k ? 1.0 : 0.0) : wide(soft[row * width + k]);
}

// Write the norms that make x, and for matrix scaling the features f.
template <class T>
__global__ void scaling_norms(const T* x, i64 n, i64 width, i64 row_step, i64 column_step, i32 lanes,
                              i32 logits, const double* map, double* all_norms,
                              OPTIONAL double* features) {
  EACH_ROW(row, lane, n, lanes) {
    const T* scores = x + row * row_step;
    RowNorms norms = {};
    double top = wide(scores[0]);
    for (i64 k = lane; k < width; k += lanes) top = Greatest()(top, wide(scores[k * column_step]));
    norms.top = as_logit(across_row(top, lanes, Greatest()), logits, map[0]);
    if (logits && map[0] > 0.0) {
      double mass = 0.0;
      for (i64 k = lane; k < width; k += lanes) mass += exp(wide(scores[k * column_step]) - norms.top);
      norms.given = log(across_row(mass, lanes, Sum()));
    }
    const double most = tempered(0.0, logits, map, norms.given);
    double mass = 0.0;
    for (i64 k = lane; k < width; k += lanes) {
      const double shifted = shifted_logit(wide(scores[k * column_step]), logits, map, norms.top);
      if (shifted > NEVER) mass += exp(tempered(shifted, logits, map, norms.given) - most);
    }
    norms.first = most + log(across_row(mass, lanes, Sum()));
    if (lane == 0) ((RowNorms*)all_norms)[row] = norms;
    for (i64 k = lane; features && k < width; k += lanes) {
      features[row * width + k] =
          entry_of(wide(scores[k * column_step]), logits, map, width, k, norms, nullptr).f;
    }
  }
}

// Write features @ matrix, for a square matrix.
template <class T>
__global__ void scaling_product(const T* features, const double* matrix, i64 n, i64 width,
                                double* out) {
  EACH(at, n * width) {
    const T* row = features + at / width * width;
    const double* column = matrix + at % width;
    double sum = 0.0;
    for (i64 k = 0; k < width; ++k) sum += row[k] * column[k * width];
    out[at] = sum;
  }
}

// Finish each row. With `out`, write its probabilities. Otherwise complete its norms, and total
// the loss and its two derivatives in the scale.
template <class T, class S>
__global__ void scaling_rows(const T* x, i64 n, i64 width, i64 row_step, i64 column_step, i32 lanes,
                             i32 logits, const double* map, double* all_norms,
                             OPTIONAL const double* cross, OPTIONAL const i64* y,
                             OPTIONAL const S* soft, OPTIONAL const double* w, OPTIONAL double* out,
                             OPTIONAL double* partials) {
  double sums[3] = {};
  EACH_ROW(row, lane, n, lanes) {
    const T* scores = x + row * row_step;
    const double* added = cross ? cross + row * width : nullptr;
    const RowNorms norms = ((const RowNorms*)all_norms)[row];
    double top = -1e300, mass = 0.0, mean = 0.0;
    for (i64 k = lane; k < width; k += lanes) {
      const Entry e = entry_of(wide(scores[k * column_step]), logits, map, width, k, norms, added);
      if (!e.open) continue;
      // One exp serves a running maximum: either the sums so far shrink, or the new term does.
      const double ratio = exp(-fabs(e.z - top));
      if (e.z > top) top = e.z, mass = mass * ratio + 1.0, mean = mean * ratio + e.x;
      else mass += ratio, mean += ratio * e.x;
    }
    const double overall = across_row(top, lanes, Greatest()), ratio = exp(top - overall);
    mass = across_row(mass * ratio, lanes, Sum());
    mean = across_row(mean * ratio, lanes, Sum()) / mass;
    const double second = overall + log(mass), given = w ? w[row] : 1.0;
    double weight = 0.0, variance = 0.0;
    for (i64 k = lane; k < width; k += lanes) {
      const Entry e = entry_of(wide(scores[k * column_step]), logits, map, width, k, norms, added);
      const double p = e.open ? exp(e.z - overall) / mass : 0.0;
      if (out) out[row * width + k] = p;
      if (out || !e.open) continue;
      const double label = given * label_of(y, soft, row, width, k), centred = e.x - mean;
      weight += label;
      sums[0] -= label * (e.z - second);
      sums[1] -= label * centred;
      variance += p * centred * centred;
    }
    weight = across_row(weight, lanes, Sum());
    sums[2] += weight * variance;
    if (lane == 0 && !out) all_norms[5 * row + 3] = second, all_norms[5 * row + 4] = weight;
  }
  if (partials) write_partials(sums, partials);
}

// Total each class over every n_shares-th row, into partials[share, sum, class]. For matrix
// scaling, `cross` is overwritten with the residuals.
template <class T, class S>
__global__ void scaling_columns(const T* x, i64 n, i64 width, i64 row_step, i64 column_step,
                                i32 logits, const double* map, const double* all_norms,
                                OPTIONAL double* cross, OPTIONAL const i64* y,
                                OPTIONAL const S* soft, OPTIONAL const double* w, i64 n_shares,
                                double* partials) {
  EACH(at, n_shares * width) {
    const i64 share = at / width, k = at % width;
    double sums[5] = {};
    for (i64 row = share; row < n; row += n_shares) {
      const RowNorms norms = ((const RowNorms*)all_norms)[row];
      double* added = cross ? cross + row * width : nullptr;
      const double score = wide(x[row * row_step + k * column_step]);
      const Entry e = entry_of(score, logits, map, width, k, norms, added);
      const double p = e.open ? exp(e.z - norms.second) : 0.0;
      const double label = e.open ? (w ? w[row] : 1.0) * label_of(y, soft, row, width, k) : 0.0;
      const double residual = norms.weight * p - label, curve = norms.weight * p * (1.0 - p);
      if (added) added[k] = residual;
      sums[0] += residual;
      sums[1] += residual * e.f;
      sums[2] += curve;
      sums[3] += curve * e.f;
      sums[4] += curve * e.f * e.f;
    }
    for (i32 sum = 0; sum < 5; ++sum) partials[(share * 5 + sum) * width + k] = sums[sum];
  }
}

// Total residuals.T @ features over every n_shares-th row, into partials[share, class, feature].
template <class T>
__global__ void scaling_outer(const T* residuals, const double* features, i64 n, i64 width,
                              i64 n_shares, double* partials) {
  EACH(at, n_shares * width * width) {
    const i64 share = at / (width * width), i = at / width % width, j = at % width;
    double sum = 0.0;
    for (i64 row = share; row < n; row += n_shares) {
      sum += residuals[row * width + i] * features[row * width + j];
    }
    partials[at] = sum;
  }
}
