// Functions marked BEV_HOST_DEVICE give the same bits on the CPU and the GPU. They keep to
// + - * / and sqrt, which IEEE 754 rounds one way, and are compiled without FMA contraction
// (-ffp-contract=off, --fmad=false).
#pragma once

#ifdef __CUDACC__
#define BEV_HOST_DEVICE __host__ __device__
#else
#define BEV_HOST_DEVICE
#endif
