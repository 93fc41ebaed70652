// Stands in for Poseidon's header where that is not on the include path, so that marked code imports.
#pragma once

#define POSEIDON_OPTIMIZE __attribute__((annotate("poseidon")))
#define POSEIDON_OPTIMIZE_TAU(tau) POSEIDON_OPTIMIZE

#ifdef __cplusplus
extern "C" {
#endif
void *__poseidon_site(void *function);
void poseidon_metric(const char *name, double value);
#ifdef __cplusplus
}
#endif

#define __poseidon_optimize(function, ...) ((__typeof__(&function))__poseidon_site((void *)function))(__VA_ARGS__)
#define __poseidon_optimize_tau(tau, ...) __poseidon_optimize(__VA_ARGS__)
