"""What every layer uses: arrays, compiled kernels, threads, graphs, labels and progress."""
