// The gravitational acceleration of each body, with a thread per body. The w of a body is its mass.
#include <cuda_runtime.h>

#include "poseidon/poseidon.h"

POSEIDON_OPTIMIZE __global__ void accelerations(const double4 *bodies, double3 *out, int n, double softening) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const double4 own = bodies[i];
  double3 total = {0, 0, 0};
  for (int j = 0; j < n; j++) {
    const double dx = bodies[j].x - own.x, dy = bodies[j].y - own.y, dz = bodies[j].z - own.z;
    const double squared = dx * dx + dy * dy + dz * dz + softening * softening;
    const double pull = bodies[j].w / (squared * sqrt(squared));
    total.x += pull * dx;
    total.y += pull * dy;
    total.z += pull * dz;
  }
  out[i] = total;
}
