__global__ void shifted(const double *x, double *y) {
  const double product = x[0] * x[1];
  y[threadIdx.x] = (product + x[2]) / x[1];
}
