/* The reported computations that were written in C or C++. They are not to be reworded to suit the lab. */
#include <math.h>

double clock_skew(const double *when, const double *offset, int n) {
    double st = 0, so = 0, stt = 0, sto = 0;
    for (int i = 0; i < n; i++) {
        st += when[i];
        so += offset[i];
        stt += when[i] * when[i];
        sto += when[i] * offset[i];
    }
    return (sto - st * so / n) / (stt - st * st / n);
}

float cosine(const float *u, const float *v, int n) {
    float uv = 0, uu = 0, vv = 0;
    for (int i = 0; i < n; i++) {
        uv += u[i] * v[i];
        uu += u[i] * u[i];
        vv += v[i] * v[i];
    }
    return uv / (sqrtf(uu) * sqrtf(vv));
}
