// Eigenvalues and eigenvectors of a symmetric 3x3 matrix, by the trigonometric solution of its cubic.
#include <cmath>

struct Vec3 {
  double x, y, z;
};
struct Symmetric3 {
  double xx, yy, zz, xy, xz, yz;
};
struct Eigen3 {
  Vec3 values;
  Vec3 vectors[3];
};

#define INLINE static inline __attribute__((always_inline))

INLINE double dot(const Vec3 &a, const Vec3 &b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

INLINE Vec3 cross(const Vec3 &a, const Vec3 &b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

INLINE Vec3 scaled(const Vec3 &a, double s) { return {a.x * s, a.y * s, a.z * s}; }

INLINE Vec3 times(const Symmetric3 &m, const Vec3 &v) {
  return {dot({m.xx, m.xy, m.xz}, v), dot({m.xy, m.yy, m.yz}, v), dot({m.xz, m.yz, m.zz}, v)};
}

// The rows of m - value * I span a plane. Their longest cross product is the best normal to it.
INLINE Vec3 eigenvector(const Symmetric3 &m, double value) {
  const Vec3 a = {m.xx - value, m.xy, m.xz}, b = {m.xy, m.yy - value, m.yz}, c = {m.xz, m.yz, m.zz - value};
  const Vec3 normals[3] = {cross(a, b), cross(a, c), cross(b, c)};
  const double sizes[3] = {dot(normals[0], normals[0]), dot(normals[1], normals[1]), dot(normals[2], normals[2])};
  int best = sizes[1] > sizes[0];
  if (sizes[2] > sizes[best]) best = 2;
  return sizes[best] > 0 ? scaled(normals[best], 1 / std::sqrt(sizes[best])) : Vec3{1, 0, 0};
}

void eigen3(const Symmetric3 &m, Eigen3 &out) {
  const double mean = (m.xx + m.yy + m.zz) / 3;
  const double a = m.xx - mean, b = m.yy - mean, c = m.zz - mean;
  const double spread = std::sqrt((a * a + b * b + c * c + 2 * (m.xy * m.xy + m.xz * m.xz + m.yz * m.yz)) / 6);
  if (spread == 0) {
    out = {{mean, mean, mean}, {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
    return;
  }
  const double determinant = dot({a, m.xy, m.xz}, cross({m.xy, b, m.yz}, {m.xz, m.yz, c}));
  const double cosine = determinant / (2 * spread * spread * spread);
  const double angle = cosine >= 1 ? 0 : cosine <= -1 ? M_PI / 3 : std::acos(cosine) / 3;
  const Vec3 high = eigenvector(m, mean + 2 * spread * std::cos(angle));
  Vec3 low = eigenvector(m, mean + 2 * spread * std::cos(angle + 2 * M_PI / 3));

  // Orthogonalise, and take each value again from its vector.
  const Vec3 overlap = scaled(high, dot(low, high));
  low = {low.x - overlap.x, low.y - overlap.y, low.z - overlap.z};
  low = scaled(low, 1 / std::sqrt(dot(low, low)));
  const Vec3 middle = cross(high, low);
  out = {{dot(low, times(m, low)), dot(middle, times(m, middle)), dot(high, times(m, high))}, {low, middle, high}};
}
