"""What the CPU kernels share: compilation, SIMD, GEMM, threads and memory."""
