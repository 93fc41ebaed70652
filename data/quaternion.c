// The derivative of the unit quaternion exp(w / 2) by the rotation vector w, as a 4x3 matrix.
#include <math.h>

void quaternion_derivative(const double w[3], double jacobian[12]) {
  const double squared = w[0] * w[0] + w[1] * w[1] + w[2] * w[2];
  const double angle = sqrt(squared);
  double sinc, slope;  // sin(angle / 2) / angle, and its derivative over the angle
  if (angle < 1e-8) {
    sinc = 0.5;
    slope = -1.0 / 24;
  } else if (angle < 1e-4) {
    sinc = 0.5 - squared / 48;
    slope = -1.0 / 24 + squared / 960;
  } else {
    sinc = sin(0.5 * angle) / angle;
    slope = (0.5 * cos(0.5 * angle) - sinc) / squared;
  }
  for (int j = 0; j < 3; j++) {
    jacobian[j] = -0.5 * sinc * w[j];
    for (int i = 0; i < 3; i++) jacobian[3 * (i + 1) + j] = slope * w[i] * w[j] + (i == j ? sinc : 0);
  }
}
