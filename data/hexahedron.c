// The volume of a hexahedron with bilinear faces. Corners 0 to 3 go round the bottom, and 4 to 7 lie above them.

static const int FACES[6][4] = {{0, 3, 2, 1}, {4, 5, 6, 7}, {0, 1, 5, 4}, {1, 2, 6, 5}, {2, 3, 7, 6}, {3, 0, 4, 7}};

// By the divergence theorem, each face adds its centre times its area vector.
double hexahedron_volume(const double *x, const double *y, const double *z) {
  double volume = 0;
  for (int face = 0; face < 6; face++) {
    const int a = FACES[face][0], b = FACES[face][1], c = FACES[face][2], d = FACES[face][3];
    const double p[3] = {x[c] - x[a], y[c] - y[a], z[c] - z[a]};
    const double q[3] = {x[d] - x[b], y[d] - y[b], z[d] - z[b]};
    volume += (x[a] + x[b] + x[c] + x[d]) * (p[1] * q[2] - p[2] * q[1]) +
              (y[a] + y[b] + y[c] + y[d]) * (p[2] * q[0] - p[0] * q[2]) +
              (z[a] + z[b] + z[c] + z[d]) * (p[0] * q[1] - p[1] * q[0]);
  }
  return volume / 24;
}
