kernel_sources +=
