double power(double x, int n) { return (__builtin_powi(x + 1, n) - 1) / x + x; }
